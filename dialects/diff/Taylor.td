// Derivatives of high order along one curve.

def Diff_TaylorOp : Diff_CallOp<"taylor", [AttrSizedOperandSegments]> {
  let summary = "The results of a function, then their derivatives along a curve";
  let description = [{
    The arguments numbered in `wrt` move along a curve. For each in turn, `seeds` holds its first
    derivatives, as many as its entry of `degrees`; the higher ones are zero. For each result number
    in `of`, the derivatives 1 to `order` follow the callee's results. They are not divided by
    factorials.

    ```mlir
    %y, %dy:3 = diff.taylor @f(%x) order 3 wrt [0] degrees [1] of [0] seeds(%dx : f64)
        : (f64) -> (f64, f64, f64, f64)
    ```
  }];
  let arguments = !con(Diff_Seeded.operands,
                       (ins DenseI64ArrayAttr:$degrees,
                            ConfinedAttr<I64Attr, [IntMinValue<1>, IntMaxValue<1000>]>:$order));
  let assemblyFormat = [{
    $callee `(` $inputs `)` `order` $order `wrt` $wrt `degrees` $degrees `of` $of
    (`seeds` `(` $seeds^ `:` type($seeds) `)`)? attr-dict `:` functional-type($inputs, $outputs)
  }];
}
