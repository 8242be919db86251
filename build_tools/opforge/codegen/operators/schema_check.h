// A caller passes the arguments of the schema that it was compiled with, and torch reads those of
// the schema that is loaded. The function is null in a program that does not link the library.
#ifdef __ELF__
extern "C" [[gnu::weak, gnu::visibility("default")]] bool opforge_NAMESPACE_declares(const char*);
#endif

namespace NAMESPACE::ops_detail {

inline bool require_schema([[maybe_unused]] const char* schema) {
#ifdef __ELF__
  if (opforge_NAMESPACE_declares && !opforge_NAMESPACE_declares(schema)) {
    throw std::runtime_error(std::string("the loaded library no longer has NAMESPACE::") + schema +
                             "\n  fix: recompile this program with the installed ops.h");
  }
#endif
  return true;
}

}  // namespace NAMESPACE::ops_detail
