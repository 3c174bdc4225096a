// The discrete Fourier transform.

def Diff_FftOp : Diff_Op<"fft", [NoMemoryEffect]> {
  let summary = "A discrete Fourier transform along one axis, without scaling";
  let description = [{
    A complex tensor is two real ones: its real part, then its imaginary part. The number of inputs
    and of results says which transform this is. `n` is static, unless it has `diff.any_length`.

    | Inputs | Results | Meaning |
    |---|---|---|
    | 2 | 2 | `y[k]` is the sum of `x[j] * exp(-2πi j k / n)`. With the parts of both swapped, it is the backward transform. |
    | 1 | 2 | The same for a real `x`, and only up to `k = n / 2` |
    | 2 | 1 | The transpose of that: `x[j]` is the real part of the sum of `y[k] * exp(2πi j k / n)`, up to `k = n / 2` |

    So the op is linear, and each of its derivatives is again this op. `--expand-fft` gives its
    kernels.

    ```mlir
    %re, %im = diff.fft %x axis 1 : (tensor<3x8xf64>) -> (tensor<3x5xf64>, tensor<3x5xf64>)
    ```
  }];
  let arguments = (ins Variadic<RankedTensorOf<[F32, F64]>>:$inputs,
                       ConfinedAttr<I64Attr, [IntNonNegative]>:$axis);
  let results = (outs Variadic<RankedTensorOf<[F32, F64]>>:$outputs);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` functional-type($inputs, $outputs)";
  let hasVerifier = 1;
}
