#ifndef LOOPGRAD_DEVICE_TD
#define LOOPGRAD_DEVICE_TD

include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Device_Dialect : Dialect {
  let name = "device";
  let cppNamespace = "::loopgrad::device";
  let summary = "A program on an accelerator's memory, and the host's part in it";
  let description = [{
    GPUs and NPUs share this form. An address is an `index` that counts bytes of the device's global
    memory. The host computes with addresses, and never touches what they point at.
  }];
}

class Device_Op<string mnemonic, list<Trait> traits = []> : Op<Device_Dialect, mnemonic, traits>;
def Device_Scalar : AnyTypeOf<[AnyFloat, AnySignlessIntegerOrIndex]>;

def Device_ViewOp : Device_Op<"view", [Pure]> {
  let summary = "The array at an address, for a kernel to use";
  let description = [{
    The operands give the strides that the type leaves dynamic. The address is a multiple of
    `alignment`.

    ```mlir
    %a = device.view %address [%stride] alignment 16 : memref<?x8xf32, strided<[?, 1]>>
    ```
  }];
  let arguments = (ins Index:$address, Variadic<Index>:$strides,
                       ConfinedAttr<I64Attr, [IntPositive]>:$alignment);
  let results = (outs AnyStridedMemRef:$array);
  let assemblyFormat = [{
    $address (`[` $strides^ `]`)? `alignment` $alignment attr-dict `:` type($array)
  }];
  let hasVerifier = 1;
}

def Device_LoadOp : Device_Op<"load", [MemoryEffects<[MemRead]>]> {
  let summary = "The scalar at an address";
  let description = [{
    ```mlir
    %x = device.load %address : f32
    ```
  }];
  let arguments = (ins Index:$address);
  let results = (outs Device_Scalar:$value);
  let assemblyFormat = "$address attr-dict `:` type($value)";
}

def Device_StoreOp : Device_Op<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Write a scalar at an address";
  let description = [{
    ```mlir
    device.store %x, %address : f32
    ```
  }];
  let arguments = (ins Device_Scalar:$value, Index:$address);
  let assemblyFormat = "$value `,` $address attr-dict `:` type($value)";
}

def Device_CheckOp : Device_Op<"check"> {
  let summary = "End the call with a numbered error, unless a condition holds";
  let description = [{
    On the device it records the number and the notes, and ends the task. Later tasks then do no
    harm, and the host sees the error when it next reads from the device. Number `-1 - k` says that
    the tapes of family `k` are full.

    ```mlir
    device.check %inside, 3 notes(%iteration)
    ```
  }];
  let arguments = (ins I1:$condition, I64Attr:$number, Variadic<Index>:$notes);
  let assemblyFormat = "$condition `,` $number (`notes` `(` $notes^ `)`)? attr-dict";
}

def Device_StopOp : Device_Op<"stop"> {
  let summary = "End a task at once, in all its threads";
  let description = [{
    ```mlir
    device.stop
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Device_ServiceOp : Device_Op<"service"> {
  let summary = "Call the runtime from the host";
  let description = [{
    The name is that of a method in `loopgrad/runtime/device/call.py`. `fetch` is the only one that
    waits for the device's results.

    ```mlir
    %address = device.service "allocate"(%bytes) : (index) -> index
    ```
  }];
  let arguments = (ins StrAttr:$name, Variadic<Device_Scalar>:$inputs);
  let results = (outs Variadic<Device_Scalar>:$outputs);
  let assemblyFormat = "$name `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
}

def Device_LaunchOp : Device_Op<"launch"> {
  let summary = "Start a task on the device, without waiting for it";
  let description = [{
    Tasks run in the order of their launches. One is either a single kernel, whose `tiles` are
    shared among blocks or cores, or any code that one block or core runs.

    ```mlir
    device.launch "task0" tiles %n (%cells, %address)
    ```
  }];
  let arguments = (ins StrAttr:$task, Index:$tiles, Variadic<I64>:$words);
  let assemblyFormat = "$task `tiles` $tiles `(` $words `)` attr-dict";
}

#endif
