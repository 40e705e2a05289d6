format: 1
passages:
- en: |-
    # Lab 03 · Write LoRA yourself
  zh: |-
    # 实验 03 · 自己写 LoRA
- en: |-
    *About 20 minutes, after [lesson 03](../notebooks/03_lora_rank.ipynb). The stretch takes 12 minutes more.*
  zh: |-
    *约 20 分钟，在[第 03 课](../notebooks/03_lora_rank.ipynb)之后做。进阶题另需 12 分钟。*
- en: |-
    LoRA takes about ten lines of PyTorch. You will count its parameters, build its layer and
    then do its backward pass by hand, and each check compares your result with peft's.
  zh: |-
    用 PyTorch 写 LoRA 只要十行左右。你将数出它的参数量，搭出它的层，再手写它的反向传播（backward pass）；每项检查都会把你的结果与 peft 的比较。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: count the adapters
  zh: |-
    ## 1 · 热身：数一数适配器
- en: |-
    `model` is any PyTorch model, and `targets` is a list such as `["q_proj", "v_proj"]`. An `nn.Linear` gets an adapter
    when the last part of its dotted name is in that list, as in `model.layers.0.self_attn.q_proj`. Return the number of
    parameters that LoRA of this rank would train, without changing the model.
  zh: |-
    `model` 是任意 PyTorch 模型，`targets` 是形如 `["q_proj", "v_proj"]` 的列表。如果一个 `nn.Linear` 以点分隔的名字（如 `model.layers.0.self_attn.q_proj`）的最后一段在列表里，它就会加上适配器（adapter）。返回这个秩的 LoRA 要训练的参数量，不要改动模型。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    `model.named_modules()` gives every module with its dotted name. An `nn.Linear` has `in_features` and
    `out_features`.
  zh: |-
    `model.named_modules()` 给出每个模块及其以点分隔的名字。`nn.Linear` 有 `in_features` 和 `out_features`。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    $A$ is rank × inputs and $B$ is outputs × rank. The last part of a name is `name.split(".")[-1]`.
  zh: |-
    $A$ 的形状是秩 × 输入数，$B$ 是输出数 × 秩。名字的最后一段是 `name.split(".")[-1]`。
- en: |-
    ## 2 · A LoRA layer that equals peft's
  zh: |-
    ## 2 · 与 peft 结果一致的 LoRA 层
- en: |-
    Wrap `base`, an `nn.Linear`, so that the layer computes
  zh: |-
    把 `base`（一个 `nn.Linear`）包装起来，让这一层计算
- en: |-
    - `base` is frozen. Only `self.A` (rank × inputs) and `self.B` (outputs × rank) train; each is an `nn.Parameter`.
    - `A` starts as small random numbers and `B` as zeros, so that training starts from the model that you had.
    - Both are fp32, even when `base` and `x` are 16-bit. The result has the dtype of `x`.
    - `x` has the inputs in its last dimension, and any number of dimensions before it.
  zh: |-
    - `base` 是冻结的。只训练 `self.A`（秩 × 输入数）和 `self.B`（输出数 × 秩），两者都是 `nn.Parameter`。
    - `A` 初始化为小的随机数，`B` 初始化为零，这样训练就从原来的模型出发。
    - 两者都是 fp32，即使 `base` 和 `x` 是 16 位的。结果的 dtype 与 `x` 相同。
    - `x` 的最后一维是输入，前面可以有任意多维。
- en: |-
    There is a memory budget: a forward and backward pass may make nothing as large as the base's matrix.
  zh: |-
    显存（GPU memory）有预算：一次前向传播（forward pass）加反向传播，不能产生任何与基座矩阵一样大的东西。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    `base.requires_grad_(False)` freezes it. `nn.Parameter(tensor)` makes a tensor train.
  zh: |-
    `base.requires_grad_(False)` 可以冻结它。`nn.Parameter(tensor)` 让张量参与训练。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Tokens are the rows of `x`, so $Ax$ is written `x @ self.A.T`. Cast `x` to fp32 for the adapter, and the sum back.
  zh: |-
    token 是 `x` 的各行，所以 $Ax$ 要写成 `x @ self.A.T`。进适配器前把 `x` 转成 fp32，求和之后再转回去。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    Order matters. $(BA)x$ builds a matrix as large as the base's; $B(Ax)$ goes through only rank numbers per token.
  zh: |-
    顺序很重要。$(BA)x$ 会构造一个与基座一样大的矩阵；$B(Ax)$ 的中间结果里，每个 token 只有秩那么多个数。
- en: |-
    ## 3 · Stretch: the backward pass, by hand
  zh: |-
    ## 3 · 进阶：手写反向传播
- en: |-
    Why do LoRA's activations not shrink with the rank? You will see why if you compute the gradients yourself. The
    forward pass was
  zh: |-
    LoRA 的激活值（activations）为什么不随秩变小？自己算一遍梯度就明白了。前向传播是
- en: |-
    You are given `grad_y`, the gradient of the loss for `y`. Return the three gradients `grad_x, grad_A, grad_B`, each
    shaped like its tensor. Autograd is switched off, and again you may make nothing as large as `W`. Two rules are all
    that you need:
  zh: |-
    给你 `grad_y`，即损失对 `y` 的梯度。返回三个梯度 `grad_x, grad_A, grad_B`，形状各自与对应的张量相同。autograd 已关闭，而且同样不能产生任何与 `W` 一样大的东西。只需要两条规则：
- en: |-
    - If `out = a @ M.T`, then `grad_a = grad_out @ M` and `grad_M = grad_out.T @ a`.
    - If a tensor is used twice, its two gradients add up.
  zh: |-
    - 如果 `out = a @ M.T`，那么 `grad_a = grad_out @ M`，`grad_M = grad_out.T @ a`。
    - 如果一个张量用了两次，它的两份梯度要相加。
- en: |-
    Name the intermediate result: `squeezed = x @ A.T`, which is tokens × rank. Then there are three products of the
    form `a @ M.T`.
  zh: |-
    给中间结果起个名字：`squeezed = x @ A.T`，形状是 token 数 × 秩。这样就有三个形如 `a @ M.T` 的乘法。
- en: |-
    Go backwards. The product with `B` comes first, and its `grad_out` is `scale * grad_y`. It gives you `grad_B` and
    the gradient of `squeezed`, which is the `grad_out` of the product with `A`.
  zh: |-
    倒着来。先处理与 `B` 的乘法，它的 `grad_out` 是 `scale * grad_y`。由此得到 `grad_B` 和 `squeezed` 的梯度，后者就是与 `A` 的乘法的 `grad_out`。
- en: |-
    `x` is used twice, by `W` and by `A`. `W` needs no gradient of its own, but it still passes one on.
  zh: |-
    `x` 用了两次，`W` 一次，`A` 一次。`W` 自己不需要梯度，但它仍然要把梯度传下去。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [04 · What does QLoRA save?](../notebooks/04_qlora.ipynb)
  zh: |-
    **下一课**：[04 · QLoRA 省了什么？](../notebooks/04_qlora.ipynb)
- en: |-
    That `x.float()` is lesson 01's fp32 copy of each adapter's input. Autograd keeps it until the backward pass, and
    the next exercise shows why.
  zh: |-
    这个 `x.float()` 就是第 01 课说的、每个适配器输入的 fp32 副本。autograd 会把它留到反向传播，下一道练习会说明原因。
- en: |-
    Look at what each line reads. `grad_A` needs all of `x`, tokens × inputs, at rank 1 as at rank 64: that is the
    activation that an adapter keeps. And `grad_y @ W` is a full-size product, so the frozen matrix costs as many FLOPs
    in the backward pass as in the forward pass. All that LoRA skips is `grad_W`.
  zh: |-
    看看每一行读了什么。`grad_A` 需要完整的 `x`，大小是 token 数 × 输入数，秩为 1 和秩为 64 都一样：这就是适配器保留的激活值。而 `grad_y @ W` 是全尺寸的乘法，所以冻结的矩阵在反向传播中花的 FLOPs 和前向传播一样多。LoRA 省掉的只有 `grad_W`。
