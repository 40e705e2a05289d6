format: 1
passages:
- en: |-
    # Lab 04 · Four bits per weight
  zh: |-
    # 实验 04 · 每个权重四位
- en: |-
    *About 15 minutes, after [lesson 04](../notebooks/04_qlora.ipynb). The stretch takes 12 minutes more.*
  zh: |-
    *约 15 分钟，在[第 04 课](../notebooks/04_qlora.ipynb)之后做。进阶题另需 12 分钟。*
- en: |-
    The lesson's `rounded` showed the error, but saved nothing: its result was still fp32. You will build real 4-bit
    storage in three steps, in bitsandbytes' own format. You do not need that library for it.
  zh: |-
    课上的 `rounded` 展示了误差，却一点显存（GPU memory）也没省：它的结果仍是 fp32。你将分三步做出真正的 4 位存储，格式与 bitsandbytes 的相同。做这个实验不需要那个库。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: two codes in a byte
  zh: |-
    ## 1 · 热身：一个字节装两个编码
- en: |-
    PyTorch's smallest ordinary dtype is a byte, `torch.uint8`, so 4-bit numbers are stored in pairs. `codes` is a flat
    uint8 tensor of numbers from 0 to 15. Return a uint8 tensor half as long. The first code of each pair goes in the
    high four bits, so `[1, 2, 15, 0]` becomes `[18, 240]`. If the length is odd, the last code is paired with a 0.
  zh: |-
    PyTorch 最小的常规 dtype 是一个字节，即 `torch.uint8`，所以 4 位的数要成对存放。`codes` 是一维的 uint8 张量，取值从 0 到 15。返回一个长度减半的 uint8 张量。每对里的第一个编码放在高四位，所以 `[1, 2, 15, 0]` 变成 `[18, 240]`。如果长度是奇数，最后一个编码与 0 配对。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    `codes[0::2]` holds the first of every pair, and `codes[1::2]` the second. Multiplying by 16 moves a number up four
    bits.
  zh: |-
    `codes[0::2]` 是每对的第一个，`codes[1::2]` 是第二个。乘以 16 相当于左移四位。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    `F.pad(codes, (0, 1))` adds one zero at the end.
  zh: |-
    `F.pad(codes, (0, 1))` 在末尾补一个零。
- en: |-
    ## 2 · A blockwise quantizer
  zh: |-
    ## 2 · 分块量化器
- en: |-
    NF4's values are not evenly spaced, so `.round()` does not work here. You are given `levels`, a sorted tensor of the
    16 allowed values from −1 to 1, and one of them is 0. Flatten `matrix`, cut it into blocks of `block` weights, and
    return `codes, scales`:
  zh: |-
    NF4 的值不是等间距的，所以这里不能用 `.round()`。给你的 `levels` 是排好序的张量，包含从 −1 到 1 的 16 个允许值，其中一个是 0。把 `matrix` 展平，每 `block` 个权重切成一块，返回 `codes, scales`：
- en: |-
    - `scales` is a flat fp32 tensor with each block's largest absolute value.
    - `codes` is a flat uint8 tensor with one number per weight, not yet packed: the index of the level that is nearest to
      the weight divided by its block's scale.
  zh: |-
    - `scales` 是一维的 fp32 张量，存放每一块的最大绝对值。
    - `codes` 是一维的 uint8 张量，每个权重一个数，暂不两两合并：权重除以所在块的缩放因子（scale）之后，离它最近的那个允许值的下标。
- en: |-
    The last block may be short. A block may be all zeros: its scale is 0, and its codes are those of the level 0.
  zh: |-
    最后一块可能不满。某一块可能全是零：这时它的缩放因子是 0，编码则是允许值 0 的下标。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    A loop over `matrix.flatten().split(block)` is fine, and takes care of the short block. Join the pieces with
    `torch.cat`, and the scales with `torch.stack`.
  zh: |-
    直接遍历 `matrix.flatten().split(block)` 就行，不满的那块也顺带处理了。各块用 `torch.cat` 拼接，缩放因子用 `torch.stack`。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    `scaled.unsqueeze(-1) - levels` holds every weight's distance from every level. You want the `argmin` of its
    absolute value.
  zh: |-
    `scaled.unsqueeze(-1) - levels` 是每个权重到每个允许值的距离。你要的是它绝对值的 `argmin`。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    0 / 0 is nan. Where a scale is 0, divide by 1 instead.
  zh: |-
    0 / 0 是 nan。缩放因子为 0 时，改成除以 1。
- en: |-
    ## 3 · Stretch: backpropagate through 4-bit weights
  zh: |-
    ## 3 · 进阶：穿过 4 位权重做反向传播
- en: |-
    The obvious way to use such a matrix is `x @ unpacked.T`. But autograd saves `unpacked` for the backward pass, in
    every layer, and by the end of the forward pass the whole model is back at full size.
  zh: |-
    使用这种矩阵，最直接的写法是 `x @ unpacked.T`。但 autograd 会在每一层都为反向传播（backward pass）保存 `unpacked`，等前向传播（forward pass）结束，整个模型就又恢复成原来的大小了。
- en: |-
    A `torch.autograd.Function` lets you choose what is saved. `forward` computes the result and saves the tensors that
    you choose with `ctx.save_for_backward(a, b)`. `backward` gets those back from `ctx.saved_tensors`, and returns a
    gradient for each argument of `forward`, or `None` where there is none.
  zh: |-
    `torch.autograd.Function` 让你自己决定保存什么。`forward` 计算结果，并用 `ctx.save_for_backward(a, b)` 保存你选定的张量。`backward` 从 `ctx.saved_tensors` 取回它们，再为 `forward` 的每个参数返回一个梯度，没有梯度的返回 `None`。
- en: |-
    `codes` is shaped like the matrix here, outputs × inputs, with one uint8 per weight. Its blocks are as in exercise 2,
    with 64 weights each and no short one. A weight is `levels[code] * scale`. Compute `x @ W.T` and, as in lab 03, the
    gradient `grad_y @ W`. The budget holds a few unpacked matrices, and the check runs 32 layers.
  zh: |-
    这里的 `codes` 与矩阵形状相同，为输出数 × 输入数，每个权重一个 uint8。分块方式与练习 2 相同，每块 64 个权重，没有不满的块。权重等于 `levels[code] * scale`。计算 `x @ W.T`，并像实验 03 那样计算梯度 `grad_y @ W`。预算只够放几个还原后的矩阵，而检查要跑 32 层。
- en: |-
    `levels[codes.long()]` looks every code up. Without `.long()`, PyTorch would treat a uint8 index as a mask.
  zh: |-
    `levels[codes.long()]` 可以查出所有编码对应的值。不加 `.long()`，PyTorch 会把 uint8 下标当成掩码（mask）。
- en: |-
    View that as rows of 64, multiply each row by its scale (`scales.unsqueeze(1)`), and view it as `codes.shape` again.
  zh: |-
    把它变形成每行 64 个数，每行乘以各自的缩放因子（`scales.unsqueeze(1)`），再变回 `codes.shape`。
- en: |-
    Save `codes`, `scales` and `levels`, which exist anyway, and unpack a second time in `backward`. It returns four
    things, and the last three are `None`.
  zh: |-
    保存本来就存在的 `codes`、`scales` 和 `levels`，在 `backward` 里再还原一次。它要返回四样东西，后三样是 `None`。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [05 · Is length really squared?](../notebooks/05_sequence_length.ipynb)
  zh: |-
    **下一课**：[05 · 显存真的随长度平方增长吗？](../notebooks/05_sequence_length.ipynb)
- en: |-
    bitsandbytes' 4-bit layer does the same. Every matrix is unpacked twice per step, which is why QLoRA is usually
    slower than LoRA. Notice that `x` was not saved either: only a gradient for the matrix would need it, and the matrix
    is frozen.
  zh: |-
    bitsandbytes 的 4 位层也是这么做的。每个矩阵每步都要还原两次，所以 QLoRA 通常比 LoRA 慢。注意 `x` 也没有被保存：只有求矩阵的梯度才需要它，而矩阵是冻结的。
