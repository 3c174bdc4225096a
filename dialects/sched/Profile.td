// Measuring a program as it runs, for `profile` and for the tuner.

// They read or change state that no other op sees, but must stay where they are.
class Sched_ProfileOp<string mnemonic> : Sched_Op<mnemonic, [MemoryEffects<[MemRead, MemWrite]>]>;

def Sched_KernelMetric : Loopgrad_Enum<Sched_Dialect, "KernelMetric", "a metric of a kernel", [
    ["Calls", "calls"], ["Time", "time"], ["Overhead", "overhead"], ["Flops", "flops"],
    ["Bytes", "bytes"], ["Extent", "extent"]]>;
def Sched_KernelMetricAttr : Loopgrad_EnumAttr<Sched_Dialect, Sched_KernelMetric, "kernel_metric">;

def Sched_Residual : Loopgrad_Enum<Sched_Dialect, "Residual", "a kind of residual",
                                   [["Stored", "stored"], ["Recomputed", "recomputed"]]>;
def Sched_ResidualAttr : Loopgrad_EnumAttr<Sched_Dialect, Sched_Residual, "residual">;

def Sched_ResidualMetric : Loopgrad_Enum<Sched_Dialect, "ResidualMetric", "a metric of a residual",
                                         [["Count", "count"], ["Bytes", "bytes"]]>;
def Sched_ResidualMetricAttr
    : Loopgrad_EnumAttr<Sched_Dialect, Sched_ResidualMetric, "residual_metric">;

def Sched_ClockOp : Sched_ProfileOp<"clock"> {
  let summary = "The time in nanoseconds, from any start";
  let description = [{
    ```mlir
    %now = sched.clock
    ```
  }];
  let results = (outs Index:$time);
  let assemblyFormat = "attr-dict";
}

def Sched_CountKernelOp : Sched_ProfileOp<"count_kernel"> {
  let summary = "Add to one of a kernel's counters";
  let description = [{
    Kernels are numbered from 1, and 0 stands for a loop that is resident on a device. `label` is
    what a profile shows for the kernel. It has no `|` in it.

    | Metric | The amount is |
    |---|---|
    | `calls` | 1 |
    | `time`, `overhead` | The nanoseconds of one call, and those that reading the clock takes |
    | `flops`, `bytes` | The arithmetic of one call, and the size of its arrays |
    | `extent` | The extent of `dimension`, which only this metric has |

    ```mlir
    sched.count_kernel 1 "?x8 reduced" flops %amount
    sched.count_kernel 1 "?x8 reduced" extent %rows dimension 0
    ```
  }];
  let arguments = (ins ConfinedAttr<I64Attr, [IntNonNegative]>:$number, StrAttr:$label,
                       Sched_KernelMetricAttr:$metric, Index:$amount,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$dimension);
  let assemblyFormat = [{
    $number $label custom<Keyword>($metric) $amount (`dimension` $dimension^)? attr-dict
  }];
  let hasVerifier = 1;
}

def Sched_CountResidualOp : Sched_ProfileOp<"count_residual"> {
  let summary = "Add to one of the counters of a value that a gradient needs";
  let description = [{
    The value is `stored` or `recomputed`. `type` is a scalar or a ranked array type. A profile has
    one row for each location and type, with the `count` of such values and their `bytes`.

    ```mlir
    sched.count_residual stored bytes %amount of tensor<8xf64>
    ```
  }];
  let arguments = (ins Sched_ResidualAttr:$residual, Sched_ResidualMetricAttr:$metric,
                       Index:$amount, TypeAttr:$type);
  let assemblyFormat = [{
    custom<Keyword>($residual) custom<Keyword>($metric) $amount `of` $type attr-dict
  }];
  let hasVerifier = 1;
}
