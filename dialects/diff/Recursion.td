// Functions that call themselves.

def Diff_RecurseOp : Diff_CallOp<"recurse"> {
  let summary = "A call of a function that may call itself, directly or through others";
  let description = [{
    A cycle of calls must consist of these ops alone. `--expand-recursion` turns each cycle into
    one `scf.while` with a stack of its own, so the native stack does not grow.

    The call that enters a cycle has depth 1. Each call inside it adds `frames` to the depth, which
    is more than 1 if it stands for calls that were inlined. To go deeper than the `limit` of the
    first call is a run-time error.

    ```mlir
    %y = diff.recurse @power(%x, %n) limit 1000 : (f64, index) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       ConfinedAttr<I64Attr, [IntPositive]>:$limit,
                       DefaultValuedAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$frames);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `limit` $limit attr-dict `:` functional-type($inputs, $outputs)
  }];
}
