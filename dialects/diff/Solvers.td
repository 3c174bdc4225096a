// Loops and solvers whose derivatives need neither a tape nor a replay.

def Diff_Solve : Loopgrad_Enum<Diff_Dialect, "Solve", "what a fixed point solves for", [
    ["Forward", "forward"], ["Tangent", "tangent"], ["Adjoint", "adjoint"]]>;
def Diff_SolveAttr : Loopgrad_EnumAttr<Diff_Dialect, Diff_Solve, "solve">;

def Diff_FixedPointOp : Diff_CallOp<"fixed_point"> {
  let summary = "The state that a function maps to itself, differentiated implicitly";
  let description = [{
    The callee takes a state and then parameters, and gives the next state, with the same extents.
    `inputs` holds a first guess and then the parameters. The callee is applied until the estimated
    relative error is at most `tol`, or rounding stops all progress. A NaN, an infinity, or the need
    for more than `max_steps` steps is an error, which names the `solve`: `forward`, which is the
    default, `tangent` or `adjoint`.

    The first guess has no derivative. A tangent or a cotangent is the result of one more
    `diff.fixed_point`, on the callee's derivative at the solution.

    ```mlir
    %x = diff.fixed_point @step(%guess, %a) tol %tol max_steps %n : (f64, f64) -> f64
    %t = diff.fixed_point @slope(%zero, %x) tol %tol max_steps %n {solve = #diff.solve<tangent>}
        : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, Variadic<AnyType>:$inputs, F64:$tol,
                       Index:$max_steps,
                       DefaultValuedAttr<Diff_SolveAttr,
                                         "::loopgrad::diff::Solve::Forward">:$solve);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `tol` $tol `max_steps` $max_steps attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Diff_ReversibleOp : Diff_CallOp<"reversible", [AttrSizedOperandSegments]> {
  let summary = "A counted loop that is differentiated by undoing its steps";
  let description = [{
    The callee takes a state and then parameters, and gives the next state, with the same extents.
    It is applied `steps` times. `inverse` has the same type, and gives the state before. Each
    derivative is one more `diff.reversible`, on a wider state.

    A loop that undoes another knows where it must end. `expected` holds those values, for the
    result numbers in `checked`. It is an error if a result's relative distance from its expected
    value is more than `tol`. The parts of the state in `sums` are only added to, so a loop that
    undoes this one does not check them. With `primal`, only that many parts are the first loop's,
    and the rest are derivatives. Many of those are zero but for rounding, which the check allows.

    ```mlir
    %y = diff.reversible @step(%x, %a) inverse @back steps %n tol %tol : (f64, f64) -> f64
    %z = diff.reversible @back(%y, %a) inverse @step steps %n tol %tol expected(%x : f64)
        {checked = array<i64: 0>} : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, FlatSymbolRefAttr:$inverse,
                       Variadic<AnyType>:$inputs, Index:$steps, F64:$tol,
                       Variadic<AnyType>:$expected,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$checked,
                       DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$sums,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$primal);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `inverse` $inverse `steps` $steps `tol` $tol
    (`expected` `(` $expected^ `:` type($expected) `)`)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Diff_UndoOp : Diff_CallOp<"undo"> {
  let summary = "The state that a function maps to a given one, differentiated implicitly";
  let description = [{
    The functions are as for `diff.reversible`, and the results are those of `inverse`. The
    derivatives by the parameters follow from the callee's. They are thus right even where `inverse`
    takes a parameter of its own, such as a matrix that was inverted beforehand.

    ```mlir
    %x = diff.undo @step(%y, %a) inverse @back : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, FlatSymbolRefAttr:$inverse,
                       Variadic<AnyType>:$inputs);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `inverse` $inverse attr-dict `:` functional-type($inputs, $outputs)
  }];
  let hasVerifier = 1;
}

def Diff_RootOp : Diff_CallOp<"root"> {
  let summary = "A known zero of a function, differentiated implicitly";
  let description = [{
    The callee takes a point and then parameters, and gives a residual with the point's types and
    extents. `inputs` holds a point where that is zero, then the parameters. The results are the
    same point, with the derivatives by the parameters that the implicit function theorem gives.

    Each derivative is a `diff.linear_solve` with the callee's Jacobian. `solver` takes a right
    side and then `inputs`, and solves that system. Reverse mode transposes `solver` if it is linear
    in the right side. Otherwise it runs `transposed`, which has the same type, and checks the
    residual of the result.

    ```mlir
    %x = diff.root @residual(%found, %a) solver @divide transposed @divide : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, FlatSymbolRefAttr:$solver,
                       FlatSymbolRefAttr:$transposed, Variadic<AnyType>:$inputs);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `solver` $solver `transposed` $transposed attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}

def Diff_LinearSolveOp : Diff_CallOp<"linear_solve", [AttrSizedOperandSegments]> {
  let summary = "The vector that a linear function maps to a given one, differentiated implicitly";
  let description = [{
    The callee takes a vector and then parameters, is linear in the vector, and gives one with the
    same types and extents. `inputs` holds the right side and then the parameters. The results are
    those of `solver` on `inputs`: the solution, then any auxiliary values, which have no
    derivative. `transposed` does the same for the callee's transpose. Without it, reverse mode is
    an error.

    Each derivative is one more `diff.linear_solve`, so no solver is differentiated. Such an op has
    a `size`. Its right side is scaled by a power of two to about that largest magnitude, to suit a
    solver with an absolute tolerance, and a right side of zero gives zero without a solve.

    ```mlir
    %x = diff.linear_solve @product(%b, %a) solver @divide transposed @divide : (f64, f64) -> f64
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$callee, FlatSymbolRefAttr:$solver,
                       OptionalAttr<FlatSymbolRefAttr>:$transposed, Variadic<AnyType>:$inputs,
                       Optional<F64>:$size);
  let assemblyFormat = [{
    $callee `(` $inputs `)` `solver` $solver (`transposed` $transposed^)? (`size` $size^)? attr-dict
    `:` functional-type($inputs, $outputs)
  }];
}
