format: 1
passages:
- en: |-
    # 03 · Does LoRA rank matter?
  zh: |-
    # 03 · LoRA 的秩重要吗？
- en: |-
    *About 24 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 17 minutes.*
  zh: |-
    *约 24 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 17 分钟。*
- en: |-
    The case: [**32B on one card**](../docs/cases/32b-on-one-card.md). Someone fine-tunes a 32B Qwen model on one 80 GB
    card, with LoRA at a small rank on only two matrices per layer. They still see 60 to 70 GB in use. The replies tell
    them to lower the rank some more.
  zh: |-
    案例：[**单卡跑 32B**](../docs/cases/32b-on-one-card.md)。有人在一张 80 GB 的卡上微调 32B 的 Qwen 模型，用的是 LoRA，秩很小，每层也只加在两个矩阵上，可显存（GPU memory）仍然占了 60 到 70 GB。回帖都叫他把秩再调低些。
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    LoRA (low-rank adaptation) freezes a weight matrix $W$ and trains two thin ones beside it. The layer computes
  zh: |-
    LoRA（low-rank adaptation，低秩适配）冻结权重矩阵 $W$，在它旁边训练两个细长的矩阵。这一层计算的是
- en: |-
    $A$ reduces the input to $r$ numbers, and $B$ expands those to the size of the output. That $r$ is the **rank**, and
    $\alpha$, **alpha**, is a plain multiplier. Rank 64 trains eight times as many parameters as rank 8.
  zh: |-
    $A$ 把输入压缩成 $r$ 个数，$B$ 再把它们扩展到输出的大小。这个 $r$ 就是**秩**（rank），而 $\alpha$，即 **alpha**，只是一个乘数。秩为 64 时训练的参数是秩为 8 时的八倍。
- en: |-
    ## ★ Measure
  zh: |-
    ## ★ 测一测
- en: |-
    First, what peft, the LoRA library, adds to the model. Each layer has seven matrices that can take an adapter, the
    **targets**. Four belong to **attention**, the half of a layer where tokens look at each other: `q_proj`, `k_proj`,
    `v_proj` and `o_proj`. Three belong to the MLP, the wider second half: `gate_proj`, `up_proj` and `down_proj`.
    Together they are "all linear layers".
  zh: |-
    先看看 LoRA 库 peft 给模型加了什么。每层有七个矩阵可以加适配器（adapter），称为**目标模块**（targets）。四个属于**注意力**（attention），也就是一层中 token 互相查看的那一半：`q_proj`、`k_proj`、`v_proj` 和 `o_proj`。三个属于 MLP，也就是更宽的后一半：`gate_proj`、`up_proj` 和 `down_proj`。合起来就是“所有线性层”。
- en: |-
    Two thin matrices beside a large frozen matrix. Alpha is in none of those shapes, and we can check that it adds no
    tensor.
  zh: |-
    一个冻结的大矩阵，旁边两个细长的矩阵。这些形状里都没有 alpha，我们也可以验证它不会增加任何张量。
- en: |-
    Now whole steps, on one sequence of 256 tokens. For comparison we add full fine-tuning, and **freeze** tuning, which
    trains the last two layers in full and nothing else.
  zh: |-
    现在跑完整的训练步，输入是一条 256 个 token 的序列。作为对比，再加上全量微调（full fine-tuning）和 **freeze** 微调（部分参数微调），后者只完整训练最后两层，其余都不训练。
- en: |-
    The adapters and their optimizer state did grow eight times, but from almost nothing. The activations hardly
    changed. To reach the adapter in the first layer, the backward pass has to travel through every layer above it,
    frozen or not, and each must keep its activations for that, whatever the rank.
  zh: |-
    适配器和它们的优化器状态（optimizer state）确实涨到了八倍，可基数几乎为零。激活值则几乎没变。要到达第一层的适配器，反向传播必须穿过它上面的每一层，不管那些层是否冻结；为此每一层都得保留激活值，与秩无关。
- en: |-
    Freeze tuning shows the same thing from the other side. It trains more parameters than rank 8 and takes less memory,
    because its backward pass stops after two layers.
  zh: |-
    freeze 微调从反面说明了同一件事。它训练的参数比秩为 8 的 LoRA 多，显存却更少，因为它的反向传播走完两层就停了。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    An adapter on a matrix with $m$ inputs and $n$ outputs has $r(m + n)$ parameters. Each costs 16 bytes in all:
    itself, its gradient and two moments. But these steps peak at the loss, before the gradients exist, so at the peak
    it is **12**. The rest of the formula is lesson 00's, plus the $r$ numbers per token that each of the seven adapters
    keeps.
  zh: |-
    矩阵有 $m$ 个输入、$n$ 个输出时，它的适配器有 $r(m + n)$ 个参数。每个参数总共占 16 字节：它自己、它的梯度和两个矩。不过这些训练步的峰值出现在计算损失时，梯度还不存在，所以峰值时是 **12** 字节。公式的其余部分与第 00 课相同，再加上七个适配器各自为每个 token 保留的 $r$ 个数。
- en: |-
    Follow the line to the left. Even a rank of zero would leave nearly all of rank 8's memory.
  zh: |-
    顺着这条线往左看。即使秩降到零，秩为 8 时的显存也几乎全都还在。
- en: |-
    ### Three settings that matter more
  zh: |-
    ### 三项更要紧的设置
- en: |-
    To compute the gradient of $A$, an adapter must keep its input $x$, which is as wide as the layer and does not
    depend on the rank. So the *number of targets* should matter. So should **dropout**, which zeroes a random few of
    the inputs: each adapter then keeps its own altered copy of $x$, and a mask that says which ones were zeroed. And
    with adapters on **only the last layers**, the backward pass can stop early.
  zh: |-
    为了计算 $A$ 的梯度，适配器必须保留它的输入 $x$，而输入和这一层一样宽，与秩无关。所以*目标模块的个数*应该有影响。**dropout** 也应该有影响，它会随机把少数输入置零：这样每个适配器都要保留一份自己改过的 $x$，外加一个记录哪些位置被置零的掩码（mask）。另外，如果**只在最后几层**加适配器，反向传播就可以提前结束。
- en: |-
    <details><summary>Note: dropout on a GPU</summary>
  zh: |-
    <details><summary>注：GPU 上的 dropout</summary>
- en: |-
    Dropout's mask takes 4 bytes per number on a CPU and 1 on a GPU, so a GPU pays about half as much for dropout.
  zh: |-
    dropout 的掩码在 CPU 上每个数占 4 字节，在 GPU 上只占 1 字节，所以 GPU 上 dropout 的开销大约只有一半。
- en: |-
    ## ★ Scale up
  zh: |-
    ## ★ 放大到真实规模
- en: |-
    An adapter grows with the model's width, and the matrix beside it with the width *squared*. So the wider the model,
    the less the rank matters. Here is the case, with Qwen2.5-32B as its model: rank 8 on q and v, in bf16, with
    checkpointing, which their trainer switches on by default.
  zh: |-
    适配器随模型的宽度增长，它旁边的矩阵却随宽度的*平方*增长。所以模型越宽，秩越无关紧要。回到案例，模型取 Qwen2.5-32B：q 和 v 上秩为 8，bf16，并且开着梯度检查点（gradient checkpointing），这是他所用训练框架的默认设置。
- en: |-
    There are the "60 to 70 GB" (people say GB for the GiB that their monitor shows). The frozen weights alone take 61
    GiB. At rank 8 the rest follows the length of the sequences, and only a high rank on all targets adds much. No rank
    shrinks the weights. For that you store them in 4 bits, as QLoRA does (lesson 04), or spread them over more cards
    (lesson 08).
  zh: |-
    这就是那“60 到 70 GB”（监控工具显示的是 GiB，大家习惯说成 GB）。光是冻结的权重就占 61 GiB。秩为 8 时，其余部分取决于序列长度（sequence length）；只有在所有目标模块上都用很高的秩，才会多出不少。无论秩取多少，权重都不会变小。要缩小权重，可以像 QLoRA 那样用 4 位存储（第 04 课），或者把它们分到多张卡上（第 08 课）。
- en: |-
    Start from the last preset. How high can the rank go before the run is tight? And for Llama-3-8B on an RTX 4090? You
    can type any rank in the box beside its slider.
  zh: |-
    从最后一个预设开始。秩最高能调到多少才会变成临界（tight）？换成 RTX 4090 上的 Llama-3-8B 呢？滑块旁边的框里可以输入任意的秩。
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Qwen2.5-32B fits up to rank 108, and Llama-3-8B up to rank 168. Both are far above the usual ranks of 8 to 64.
  zh: |-
    Qwen2.5-32B 的秩最高到 108 都放得下，Llama-3-8B 最高到 168。两者都远高于常用的 8 到 64。
- en: |-
    ## ★ Check the advice
  zh: |-
    ## ★ 检验论坛建议
- en: |-
    Which rank *learns* best is a different question, and these runs cannot answer it. They do show that you can usually
    choose it for quality and not for memory.
  zh: |-
    哪个秩*学得*最好是另一个问题，这些测量回答不了。但它们说明：选秩时通常只需考虑效果，不必考虑显存。
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    peft (`LoraConfig`; TRL takes the same as `peft_config`)
  zh: |-
    peft（`LoraConfig`；TRL 通过 `peft_config` 接收同样的配置）
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    Rank, alpha
  zh: |-
    秩、alpha
- en: |-
    Targets
  zh: |-
    目标模块
- en: |-
    Dropout
  zh: |-
    dropout
- en: |-
    `lora_dropout=0.0` (TRL's command line defaults to 0.05)
  zh: |-
    `lora_dropout=0.0`（TRL 命令行默认是 0.05）
- en: |-
    Modules trained in full
  zh: |-
    完整训练的模块
- en: |-
    Call `model.print_trainable_parameters()` and compare it with rank × `per_rank` for your model. If it is hundreds of
    millions too high, the head or the embedding is being trained in full. `modules_to_save` is the usual cause.
  zh: |-
    调用 `model.print_trainable_parameters()`，把结果与你的模型的“秩 × `per_rank`”比一比。如果多出了好几亿，说明输出头（head）或嵌入层（embedding）正在被完整训练，通常是 `modules_to_save` 造成的。
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. LoRA removes gradients and optimizer state. **The frozen weights and the activations stay.**
    2. An adapter parameter costs 12 to 16 bytes, and at rank 8 or 16 there are too few to matter. Alpha costs nothing.
    3. If a low-rank run does not fit, look at the weights' dtype, the length and checkpointing, not at the rank.
  zh: |-
    1. LoRA 省掉的是梯度和优化器状态。**冻结的权重和激活值都还在**。
    2. 适配器的每个参数占 12 到 16 字节，秩为 8 或 16 时参数太少，无关紧要。alpha 不占显存。
    3. 低秩训练放不下时，该查的是权重的 dtype、长度和梯度检查点，而不是秩。
- en: |-
    ## Extra: more advice
  zh: |-
    ## 选读：更多建议
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>A matrix has 4,096 inputs and 4,096 outputs. How many parameters does a rank 16 adapter add, and what share of the matrix is that?</summary>
  zh: |-
    <details><summary>一个矩阵有 4,096 个输入、4,096 个输出。秩为 16 的适配器会增加多少参数？占这个矩阵的多大比例？</summary>
- en: |-
    16 × (4,096 + 4,096) = 131,072 parameters, which is 0.8% of the matrix.
  zh: |-
    16 × (4,096 + 4,096) = 131,072 个参数，是该矩阵的 0.8%。
- en: |-
    <details><summary>The layers are frozen. Why do they still save activations?</summary>
  zh: |-
    <details><summary>各层都冻结了，为什么还要保存激活值？</summary>
- en: |-
    The gradient must pass through them to reach the adapters in earlier layers. And each adapter needs its input.
  zh: |-
    梯度必须穿过它们，才能到达前面各层的适配器。而且每个适配器都需要自己的输入。
- en: |-
    <details><summary>A LoRA run at rank 16 is 5 GiB over the limit. Is rank 8 a good first fix?</summary>
  zh: |-
    <details><summary>秩为 16 的 LoRA 训练超出上限 5 GiB。先把秩降到 8 是个好办法吗？</summary>
- en: |-
    No. At that rank all the adapters of a 7B model take well under 1 GiB. Look at the weights, the length and
    checkpointing.
  zh: |-
    不是。在这个秩下，7B 模型所有的适配器加起来也远不到 1 GiB。该查的是权重、长度和梯度检查点。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Hu et al. (2021): LoRA, the authors'
      repository](https://github.com/microsoft/LoRA/blob/07446e5f71faef2a35aa77d43ee17788eb0888ca/README.md). The LoRA
      idea in a few lines, with a link to the paper.
    - [PEFT: LoRA](https://huggingface.co/docs/peft/package_reference/lora). The settings of LoraConfig, which adds LoRA
      to a model.
    - [Wu et al. (2024): LLaMA Pro](https://aclanthology.org/2024.acl-long.352). The paper that adds new blocks to a
      model and trains only those.
  zh: |-
    - [Hu et al. (2021): LoRA，作者的代码仓库](https://github.com/microsoft/LoRA/blob/07446e5f71faef2a35aa77d43ee17788eb0888ca/README.md)。用几行话讲清 LoRA 的思路，附有论文链接。
    - [PEFT: LoRA](https://huggingface.co/docs/peft/package_reference/lora)。LoraConfig 的各项设置，给模型加 LoRA 靠的就是它。
    - [Wu et al. (2024): LLaMA Pro](https://aclanthology.org/2024.acl-long.352)。给模型添加新的层、并且只训练这些层的论文。
- en: |-
    **Lab:** [write a LoRA layer that equals peft's](../labs/03_lora_rank_lab.ipynb)
  zh: |-
    **实验**：[写一个与 peft 结果一致的 LoRA 层](../labs/03_lora_rank_lab.ipynb)
- en: |-
    **Next:** [04 · What does QLoRA save?](04_qlora.ipynb)
  zh: |-
    **下一课**：[04 · QLoRA 省了什么？](04_qlora.ipynb)
- en: |-
    On the ★ path, skip to [05 · Is length really squared?](05_sequence_length.ipynb)
  zh: |-
    走 ★ 路线的话，直接跳到 [05 · 显存真的随长度平方增长吗？](05_sequence_length.ipynb)
