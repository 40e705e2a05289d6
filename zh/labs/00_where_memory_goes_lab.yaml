format: 1
passages:
- en: |-
    # Lab 00 · Count it yourself
  zh: |-
    # 实验 00 · 自己数一数
- en: |-
    *About 15 minutes, after [lesson 00](../notebooks/00_where_memory_goes.ipynb). The stretch takes 17 minutes more.*
  zh: |-
    *约 15 分钟，在[第 00 课](../notebooks/00_where_memory_goes.ipynb)之后做。进阶题另需 17 分钟。*
- en: |-
    Each exercise has a function with a gap in it. Fill the gap and run the cell: `check` tries your code on several
    inputs, and tells you what is wrong if something is. Try as often as you like. If you are stuck, open a hint.
  zh: |-
    每道练习都有一个留了空的函数。把空补上，再运行单元格：`check` 会用几组输入测试你的代码，有问题就告诉你错在哪里。试多少次都行。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: the fixed cost
  zh: |-
    ## 1 · 热身：固定开销
- en: |-
    Full fine-tuning in fp32 with AdamW needs a fixed amount of memory, whatever the data. Return that amount, **in GiB**,
    for a model with this many parameters.
  zh: |-
    不管数据是什么，用 AdamW 做 fp32 全量微调（full fine-tuning）都需要一份固定的显存（GPU memory）。给定模型的参数量，返回这个量，**单位是 GiB**。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    List what exists for every parameter while the optimizer updates it. Each item is one fp32 number.
  zh: |-
    列一列：优化器更新某个参数时，这个参数名下有哪些东西？每一样都是一个 fp32 数。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    There are four: the weight, its gradient and two moments. A GiB is `2**30` bytes.
  zh: |-
    一共四样：权重、它的梯度和两个矩。一个 GiB 是 `2**30` 字节。
- en: |-
    ## 2 · Count the weights
  zh: |-
    ## 2 · 数一数权重
- en: |-
    Every model comes with a `config.json`, and that small file is enough to count its parameters before you download
    it. These are the keys that matter, with Llama-3-8B's values:
  zh: |-
    每个模型都带有一个 `config.json`。只凭这个小文件，不用下载模型就能算出参数量。下面是相关的键，取值来自 Llama-3-8B：
- en: |-
    A Llama model is made of these tensors, and no others:
  zh: |-
    Llama 模型由下面这些张量组成，再没有别的：
- en: |-
    Where
  zh: |-
    位置
- en: |-
    Tensor
  zh: |-
    张量
- en: |-
    Size
  zh: |-
    大小
- en: |-
    Once
  zh: |-
    只有一份
- en: |-
    the embedding, which turns each token into a vector
  zh: |-
    嵌入层（embedding），把每个 token 变成向量
- en: |-
    vocabulary × hidden
  zh: |-
    词表大小 × hidden
- en: |-
    In each layer
  zh: |-
    每层一份
- en: |-
    `q_proj` and `o_proj`
  zh: |-
    `q_proj` 和 `o_proj`
- en: |-
    hidden × (`num_attention_heads` × `head_dim`), each
  zh: |-
    各为 hidden × (`num_attention_heads` × `head_dim`)
- en: |-
    `k_proj` and `v_proj`
  zh: |-
    `k_proj` 和 `v_proj`
- en: |-
    hidden × (`num_key_value_heads` × `head_dim`), each
  zh: |-
    各为 hidden × (`num_key_value_heads` × `head_dim`)
- en: |-
    the MLP's three matrices
  zh: |-
    MLP 的三个矩阵
- en: |-
    hidden × intermediate, each
  zh: |-
    各为 hidden × intermediate
- en: |-
    two norms
  zh: |-
    两个归一化层（norm）
- en: |-
    hidden, each
  zh: |-
    各为 hidden
- en: |-
    a final norm
  zh: |-
    最后的归一化层
- en: |-
    hidden
  zh: |-
    hidden
- en: |-
    the head, unless it is *tied*: the embedding's matrix, used again
  zh: |-
    输出头（head）；如果是*共享*的，就复用嵌入层的矩阵，不另算
- en: |-
    Return the exact number of parameters.
  zh: |-
    返回准确的参数量。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Work out one layer first, and multiply by `num_hidden_layers`. Then add what exists once.
  zh: |-
    先算一层，乘以 `num_hidden_layers`，再加上只有一份的那些。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Every size in a layer has a factor `hidden`, so a layer is `hidden * (2 * queries + 2 * keys + ...)`.
  zh: |-
    一层里的每个大小都含有因子 `hidden`，所以一层是 `hidden * (2 * queries + 2 * keys + ...)`。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    There are two tables of vocabulary × hidden, or one if `config["tie_word_embeddings"]` is true.
  zh: |-
    “词表大小 × hidden”的表有两张；如果 `config["tie_word_embeddings"]` 为真，就只有一张。
- en: |-
    ## 3 · Stretch: what did autograd save?
  zh: |-
    ## 3 · 进阶：autograd 保存了什么？
- en: |-
    **Autograd** is the part of PyTorch that records the forward pass so that it can run the backward pass. Run
    `module(x)`, and return the bytes of activations that autograd keeps in memory. Three things make this harder than a
    sum:
  zh: |-
    **Autograd** 是 PyTorch 中负责记录前向传播（forward pass）、以便执行反向传播（backward pass）的部分。运行 `module(x)`，返回 autograd 留在显存里的激活值（activations）的字节数。这不是简单求和，难点有三个：
- en: |-
    - The module's weights are saved too, and they are not activations.
    - A tensor may be saved twice, and takes memory once.
    - A saved tensor may be a **view**, such as a slice, of a larger piece of memory, its **storage**. The whole
      storage stays in memory.
  zh: |-
    - 模块的权重也会被保存，但它们不是激活值。
    - 同一个张量可能被保存两次，但只占一份显存。
    - 被保存的张量可能只是一个**视图**（view），比如切片，它背后是一块更大的显存，即它的**存储**（storage）。整块存储都会留在显存里。
- en: |-
    Inside `with torch.autograd.graph.saved_tensors_hooks(pack, unpack):`, autograd calls `pack(tensor)` for everything
    that it saves. Both functions can return the tensor as it is.
  zh: |-
    在 `with torch.autograd.graph.saved_tensors_hooks(pack, unpack):` 里面，autograd 每保存一个张量就调用一次 `pack(tensor)`。这两个函数都可以原样返回张量。
- en: |-
    `tensor.untyped_storage()` has a `data_ptr()`, its address, and an `nbytes()`. A dict keyed by address counts each
    storage once.
  zh: |-
    `tensor.untyped_storage()` 有 `data_ptr()`（它的地址）和 `nbytes()`。用地址作键的字典，可以让每块存储只算一次。
- en: |-
    Collect the addresses of `module.parameters()` first, and skip those.
  zh: |-
    先收集 `module.parameters()` 的地址，遇到它们就跳过。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [01 · What does precision buy?](../notebooks/01_precision.ipynb)
  zh: |-
    **下一课**：[01 · 降低精度能换来什么？](../notebooks/01_precision.ipynb)
- en: |-
    Counting by storage is how `measure` works too. It also notices when each storage is freed, so it can report the
    peak and not only the total.
  zh: |-
    `measure` 也是按存储来计数的。它还会留意每块存储何时被释放，所以不只能报告总量，还能报告峰值（peak）。
