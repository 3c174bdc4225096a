// What the enum attributes of all our dialects share.

#ifndef LOOPGRAD_ENUMS_TD
#define LOOPGRAD_ENUMS_TD

include "mlir/IR/EnumAttr.td"

// An enum whose cases are numbered in order. `cases` pairs each C++ name with its keyword.
class Loopgrad_Enum<Dialect dialect, string name, string summary, list<list<string>> cases>
    : I32Enum<name, summary,
              !foreach(k, !range(cases), I32EnumCase<cases[k][0], k, cases[k][1]>)> {
  let cppNamespace = dialect.cppNamespace;
}

// It is written `#dialect.mnemonic<keyword>`. In an op's format, `custom<Keyword>` gives the bare
// keyword (lib/Dialect/Keywords.h).
class Loopgrad_EnumAttr<Dialect dialect, EnumInfo cases, string mnemonic>
    : EnumAttr<dialect, cases, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
  let description = "One of " #
      !interleave(!foreach(each, cases.enumerants, "`" # each.str # "`"), ", ") # ".";
}

#endif
