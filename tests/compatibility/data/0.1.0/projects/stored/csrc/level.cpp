#define TEXT(name) #name
#define NAME_OF(level) TEXT(level)

namespace OPFORGE_ISA {
const char* level_name() { return NAME_OF(OPFORGE_ISA); }
}  // namespace OPFORGE_ISA
