// Finding the first number that is not finite.

def Diff_IterationOp : Diff_EffectOp<"iteration"> {
  let summary = "Which iteration of the source's loop this block runs, or transposes";
  let description = [{
    Reverse mode copies it to the backward block. `--differentiate` removes it at the end.

    ```mlir
    diff.iteration %i
    ```
  }];
  let arguments = (ins Index:$number);
  let assemblyFormat = "$number attr-dict";
}

def Diff_RequireOp : Diff_EffectOp<"require"> {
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
