#ifndef LOOPGRAD_DIFF_TD
#define LOOPGRAD_DIFF_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Diff_Dialect : Dialect {
  let name = "diff";
  let cppNamespace = "::loopgrad::diff";
  let summary = "Derivatives, and the loops and rules that steer them";
  let description = [{
    An op with a callee passes it every value that it uses as an operand. `--differentiate`
    expands these ops from the innermost outwards, into `scf`, `linalg`, `tensor`, `arith`,
    `math` and tapes, so it applies to its own output.
  }];
  let useDefaultTypePrinterParser = 1;
}

class Diff_Op<string mnemonic, list<Trait> traits = []> : Op<Diff_Dialect, mnemonic, traits>;

// An op that runs a function, which it names in the attribute `callee`.
class Diff_CallOp<string mnemonic, list<Trait> traits = []>
    : Diff_Op<mnemonic, traits # [DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let results = (outs Variadic<AnyType>:$outputs);
}

include "Requests.td"
include "Tapes.td"
include "Replay.td"
include "Finite.td"
include "Solvers.td"
include "Rules.td"
include "Map.td"
include "Taylor.td"
include "Recursion.td"

#endif
