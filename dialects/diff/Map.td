// Running a function on each of many inputs.

def Diff_MapOp : Diff_CallOp<"map"> {
  let summary = "The stacked results of a function, called once for each batch element";
  let description = [{
    Each input whose number is in `mapped` has one more axis than the callee's argument, in front.
    That is the batch axis. The other inputs are the same for all batch elements.

    Each result has that axis too, unless its number is in `shared`. Such a result must not depend
    on a mapped input. It is a run-time error if the mapped inputs differ in length, or if a
    result's shape differs between batch elements. In an empty batch, a result's dynamic extents are
    0.

    ```mlir
    %ys = diff.map @f(%xs, %w) mapped [0] : (tensor<8xf64>, f64) -> tensor<8xf64>
    %zs, %s = diff.map @g(%xs, %w) mapped [0] shared [1]
        : (tensor<8xf64>, f64) -> (tensor<8x3xf64>, f64)
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs,
                       DenseI64ArrayAttr:$mapped, OptionalAttr<DenseI64ArrayAttr>:$shared);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `mapped` $mapped (`shared` $shared^)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}
