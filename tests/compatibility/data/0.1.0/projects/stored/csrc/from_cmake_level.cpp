namespace OPFORGE_ISA {
int forty() { return 40; }
}  // namespace OPFORGE_ISA
