#ifndef LOOPGRAD_DIFF_TD
#define LOOPGRAD_DIFF_TD

include "Enums.td"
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

    A callee may have checks, so a call has side effects. One that is marked `diff.repeated` has
    none: a later op makes the same checks again.
  }];
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

class Diff_Op<string mnemonic, list<Trait> traits = []> : Op<Diff_Dialect, mnemonic, traits>;

// An op that changes the runtime's state or can raise an error, and so must keep its place.
class Diff_EffectOp<string mnemonic, list<Trait> traits = []>
    : Diff_Op<mnemonic, traits # [MemoryEffects<[MemRead, MemWrite]>]>;

// An op that runs a function, which it names in the attribute `callee`.
class Diff_CallOp<string mnemonic, list<Trait> traits = []>
    : Diff_Op<mnemonic, traits # [DeclareOpInterfaceMethods<SymbolUserOpInterface>,
                                  DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let results = (outs Variadic<AnyType>:$outputs);
  let extraClassDefinition = [{
    void $cppClass::getEffects(
        ::llvm::SmallVectorImpl<::mlir::MemoryEffects::EffectInstance> &effects) {
      addCallEffects(*this, effects);
    }
  }];
}

def Diff_Data : AnyTypeOf<[AnyFloat, AnySignlessIntegerOrIndex, AnyRankedTensor, AnyMemRef],
                          "a scalar or a ranked array">;

include "Derivatives.td"
include "Tapes.td"
include "Checkpointing.td"
include "Fft.td"
include "Finite.td"
include "Solvers.td"
include "Rules.td"
include "Map.td"
include "Taylor.td"
include "Recursion.td"
include "Foreign.td"

#endif
