// Finding the first number that is not finite.

def Diff_IterationOp : Diff_Op<"iteration"> {
  let summary = "The iteration of the source's loop that this block runs, or undoes";
  let description = [{
    Reverse mode copies it to the backward block. `--differentiate` removes it at the end.

    ```mlir
    diff.iteration %i
    ```
  }];
  let arguments = (ins Index:$number);
  let assemblyFormat = "$number attr-dict";
}

def Diff_RequireOp : Diff_Op<"require"> {
  let summary = "A check whose message has run-time numbers in it";
  let description = [{
    It is a `cf.assert` in which each `{}` of `msg` stands for one of `numbers`. `--differentiate`
    adds the `diff.iteration` of each loop around it, from the innermost.

    ```mlir
    diff.require %holds, "NonFiniteError: NaN in iteration {}" [%i]
    ```
  }];
  let arguments = (ins I1:$condition, Variadic<Index>:$numbers, StrAttr:$msg);
  let assemblyFormat = "$condition `,` $msg `[` $numbers `]` attr-dict";
}
