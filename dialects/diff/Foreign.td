// Calls of code that the compiler did not generate.

def Diff_Effect : Loopgrad_Enum<Diff_Dialect, "Effect", "an effect of a foreign call",
                                [["State", "state"], ["Output", "output"]]>;
def Diff_EffectAttr : Loopgrad_EnumAttr<Diff_Dialect, Diff_Effect, "effect">;

def Diff_ForeignOp : Diff_Op<"foreign", [AttrSizedOperandSegments,
                                         DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "A call of a native function or of Python";
  let description = [{
    `target` is looked up when the code is loaded. It is `module:function`, which is called with the
    JSON list `config` and gives the function to run, or else the name of one of the program's own
    callbacks. lib/Runtime/Foreign.h has the calling convention.

    The function reads the `inputs`. It overwrites the `outs`, which it gets with their content.
    There is a result for each of the `outs` that is a tensor, and any further results are scalars.
    It may raise an error, so the op is never speculated.

    | `effect` | The call |
    |---|---|
    | None | Depends only on its operands. It may be removed, merged with an equal one, or repeated. |
    | `state` | Keeps its place among the ops with effects. A replay repeats it. |
    | `output` | Keeps its place, and is skipped where code runs again. It has no results. |

    The op has no derivative. `refusal` is the message if one reaches its results.

    ```mlir
    %lu, %pivots, %info = diff.foreign "lapack:routine"() outs(%a, %blank) {config = "[\"getrf\"]"}
        : (tensor<?x?xf64>, tensor<?xi32>) -> (tensor<?x?xf64>, tensor<?xi32>, i32)
    diff.foreign "print.0"(%t) {effect = #diff.effect<output>} : (f64) -> ()
    ```
  }];
  let arguments = (ins StrAttr:$target, Variadic<Diff_Data>:$inputs,
                       Variadic<AnyTypeOf<[AnyRankedTensor, AnyMemRef]>>:$outs,
                       OptionalAttr<StrAttr>:$config, OptionalAttr<Diff_EffectAttr>:$effect,
                       OptionalAttr<StrAttr>:$refusal);
  let results = (outs Variadic<Diff_Data>:$outputs);
  let assemblyFormat = [{
    $target `(` $inputs `)` (`outs` `(` $outs^ `)`)? attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}
