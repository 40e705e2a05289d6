format: 1
passages:
- en: |-
    # 00 · Where does the memory go?
  zh: |-
    # 00 · 显存都去哪儿了？
- en: |-
    *About 31 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 18 minutes.*
  zh: |-
    *约 31 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 18 分钟。*
- en: |-
    The case: [**7B will not fit in 40 GB**](../docs/cases/7b-will-not-fit-in-40-gb.md). Someone fine-tunes a model with
    7 billion parameters on a 40 GB card, one sample at a time. The model's file is 14 GB, but at 2,048 tokens the run
    is out of memory. The forum offers twenty fixes, and no reply says what fills the other 26 GB.
  zh: |-
    案例：[**40 GB 放不下 7B**](../docs/cases/7b-will-not-fit-in-40-gb.md)。有人在一张 40 GB 的卡上微调 70 亿参数的模型，每次只喂一条样本。模型文件才 14 GB，可长度一到 2,048 个 token 就报显存不足（out of memory，OOM）。论坛里给了二十种办法，却没有一条回复说清另外 26 GB 被什么占了。
- en: |-
    We will find out by training a small model, and counting every byte. Run each cell with **Shift+Enter**. You need no
    GPU.
  zh: |-
    为了弄明白，我们来训练一个小模型，把每个字节都数清楚。按 **Shift+Enter** 运行单元格。不需要 GPU。
- en: |-
    <details><summary>Note: how this course works</summary>
  zh: |-
    <details><summary>注：这门课怎么学</summary>
- en: |-
    We use PyTorch and transformers. The two popular trainers, TRL and LLaMA-Factory, are built on those, so what we find
    holds for them too. Each lesson runs on its own and has a lab, and there is a [glossary](../docs/glossary.md). The
    short way through, the **★ path**, is the ★ sections of lessons 00, 01, 03, 05, 06, 07, 08 and 12. You can skip
    every folded "Note" and "Extra". To look up one piece of forum advice, see [the advice page](../docs/advice.md).
  zh: |-
    我们用 PyTorch 和 transformers。两个常用的训练框架 TRL 和 LLaMA-Factory 都建立在它们之上，所以结论同样适用。每一课都能独立运行，都配有实验，另外还有一份[术语表](../docs/glossary.md)。想抄近路，可以走 **★ 路线**，也就是第 00、01、03、05、06、07、08 和 12 课中带 ★ 的小节。折叠的“注”和“选读”都可以跳过。想查某一条论坛建议，请看[建议页](../docs/advice.md)。
- en: |-
    <details><summary>Note: coming back later, and Colab</summary>
  zh: |-
    <details><summary>注：下次回来时，以及 Colab</summary>
- en: |-
    **When you come back.** Python forgets its variables when JupyterLab stops, and the sliders stop working. Click the
    cell where you left off, and choose **Run ▸ Run All Above Selected Cell**. Your own copy of the course keeps your
    guesses and your lab results.
  zh: |-
    **下次回来时**。JupyterLab 一停，Python 就会忘掉所有变量，滑块也会失效。点一下上次停下的单元格，再选 **Run ▸ Run All Above Selected Cell**。你自己的课程副本会保存你的猜测和实验结果。
- en: |-
    **On Colab,** the lessons ask for a free T4 GPU. If the next cell says "CPU", you can switch under **Runtime ▸
    Change runtime type**. Colab keeps your guesses only while its runtime is connected.
  zh: |-
    **在 Colab 上**，课程会申请一张免费的 T4 GPU。如果下一个单元格显示“CPU”，可以在 **Runtime ▸ Change runtime type** 里切换。Colab 只在运行时保持连接期间保留你的猜测。
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    A model is a long list of numbers, its **parameters** or **weights**. They are stored in arrays called **tensors**,
    here in **fp32**: 32 bits, so 4 bytes, per number. Let's load ours and count its bytes.
  zh: |-
    模型就是一长串数字，称为**参数**（parameters）或**权重**（weights）。它们存放在叫作**张量**（tensor）的数组里，这里用的是 **fp32**：每个数 32 位，也就是 4 字节。先加载我们的模型，数数它有多少字节。
- en: |-
    MB and GB count in thousands. **MiB** and **GiB** count in 1,024s, and PyTorch's error messages use those.
  zh: |-
    MB 和 GB 按一千进位。**MiB** 和 **GiB** 按 1,024 进位，PyTorch 的报错用的就是它们。
- en: |-
    Now we train this model on one **sample** (one example from a data set). The model reads it as a **sequence** of 256
    **tokens**, which are pieces of words. That is about a page of text. Guess before you go on.
  zh: |-
    现在用一条**样本**（sample，数据集里的一条数据）来训练这个模型。在模型看来，它是由 256 个 **token**（词的片段）组成的**序列**（sequence），大约相当于一页文字。往下读之前，先猜一猜。
- en: |-
    ## ★ Measure
  zh: |-
    ## ★ 测一测
- en: |-
    A training **step** has three phases. We will run them one at a time, in plain PyTorch.
  zh: |-
    一个**训练步**（step）分三个阶段。我们用普通的 PyTorch 代码逐个运行。
- en: |-
    **1. The forward pass** runs the tokens through the model's **layers**, 30 equal stages one after the other, and
    ends in the **loss**, one number that says how badly the model predicted each next token. On the way, PyTorch saves
    every intermediate result that it will need later. A hook lets us watch it do so.
  zh: |-
    **1. 前向传播**（forward pass）让 token 依次通过模型的各**层**（layer），也就是 30 个结构相同的环节，最后得到**损失**（loss）：一个数，表示模型对每个“下一个 token”预测得有多差。在此过程中，PyTorch 会把之后要用的中间结果都保存下来。挂一个钩子（hook）就能看到它存了什么。
- en: |-
    Those are the **activations**. They come from your data, and no model file contains them.
  zh: |-
    这些就是**激活值**（activations）。它们来自你的数据，任何模型文件里都没有。
- en: |-
    **2. The backward pass** goes through the layers in reverse and frees the activations as it uses them. It leaves a
    **gradient** for every weight: one number that says which way to move it.
  zh: |-
    **2. 反向传播**（backward pass）倒着走过各层，激活值用完一个释放一个。它为每个权重留下一个**梯度**（gradient）：一个数，指出这个权重该往哪边调。
- en: |-
    **3. The update** is the work of the **optimizer**. Nearly everyone uses **AdamW**, a form of Adam. It keeps two
    running averages for every weight, called **moments**: one of the gradient and one of its square. This **optimizer
    state** appears in the first update and stays until training ends.
  zh: |-
    **3. 参数更新**（update）由**优化器**（optimizer）完成。几乎所有人都用 **AdamW**，它是 Adam 的一个变体。它为每个权重维护两个滑动平均，称为**矩**（moments）：一个是梯度的，一个是梯度平方的。这份**优化器状态**（optimizer state）在第一次更新时出现，一直留到训练结束。
- en: |-
    We cannot just add these **components** up, because they are not all in memory at the same time.
  zh: |-
    这些**组成部分**（components）不能直接相加，因为它们并不同时存在于显存里。
- en: |-
    A run is out of memory when its **peak** does not fit: the most that is in memory at any one moment.
  zh: |-
    训练会不会 OOM，取决于**峰值**（peak）放不放得下，也就是任一时刻显存占用的最大值。
- en: |-
    The course has an instrument for that. A `Setup` describes a step. `measure` runs it, for real, and counts every
    tensor as it is made and freed; `sweep` does that for several.
  zh: |-
    课程为此准备了测量工具。`Setup` 描述一个训练步；`measure` 真正运行它，并记下每个张量的创建和释放；`sweep` 则一次测多个。
- en: |-
    <details><summary>Note: what is <code>count_workspace</code>?</summary>
  zh: |-
    <details><summary>注：<code>count_workspace</code> 是什么？</summary>
- en: |-
    On a GPU, PyTorch also keeps a **workspace** of 16 to 64 MiB for its matrix products, whatever the model. That is
    nothing beside a 7B model, but it would distort our small experiments. So they leave it out, with
    `count_workspace=False`.
  zh: |-
    在 GPU 上，PyTorch 还会为矩阵乘法保留 16 到 64 MiB 的**工作区**（workspace），与模型无关。对 7B 模型来说这微不足道，但它会让我们的小实验失真。所以这些实验用 `count_workspace=False` 把它排除在外。
- en: |-
    The pink spike between the two passes is the **logits**. The model's last matrix, its **head**, gives every token a
    number for each entry in the **vocabulary**, the list of all 49,152 tokens that could come next. The loss holds
    three tensors of that size at once.
  zh: |-
    前向和反向之间的粉色尖峰是 **logits**。模型的最后一个矩阵叫**输出头**（head），它针对每个 token，给**词表**（vocabulary）里的每一项打一个分；词表就是所有可能出现在下一个位置的 token，共 49,152 个。计算损失时，这么大的张量会同时存在三个。
- en: |-
    <details><summary>Note: the second spike</summary>
  zh: |-
    <details><summary>注：第二个尖峰</summary>
- en: |-
    This model has **tied weights**: one matrix is both its head and its **embedding**, the table that turns tokens into
    vectors. So at the end of the backward pass, two gradients and their sum exist for a moment.
  zh: |-
    这个模型用了**权重绑定**（tied weights）：同一个矩阵既是输出头，也是**嵌入层**（embedding），即把 token 变成向量的那张表。所以在反向传播的最后，两份梯度和它们的和会短暂地同时存在。
- en: |-
    ### ★ Two ways to take less
  zh: |-
    ### ★ 两种省显存的办法
- en: |-
    - **LoRA** leaves the model's weights **frozen**, untrained, and trains small added matrices, the **adapters**. A
      frozen weight needs no gradient and no optimizer state.
    - **Checkpointing** (also "gradient checkpointing") keeps only each layer's input. When the backward pass reaches a
      layer, it runs that layer again to get the rest. That costs about one more forward pass.
  zh: |-
    - **LoRA** 把模型的权重**冻结**（frozen），不去训练，只训练额外加上的小矩阵，即**适配器**（adapter）。冻结的权重既不需要梯度，也不需要优化器状态。
    - **梯度检查点**（gradient checkpointing，也简称 checkpointing）只保留每一层的输入。反向传播走到某一层时，把这一层重新算一遍，得到其余的值。代价大约是多做一次前向传播。
- en: |-
    Each one reduces some components and leaves the rest. Neither changes the weights or the logits. That is why forum
    advice contradicts itself: a fix works only if it reduces the component that is large *in your run*.
  zh: |-
    每种办法都只减少某几个部分，其余的原封不动。两者都不改变权重和 logits。论坛上的建议互相矛盾，原因就在这里：一个办法管不管用，要看它减少的是不是*你这次训练里*的大头。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    The **batch size** is the number of sequences that go through the model together. Let's vary it under LoRA, with
    sequences of 64 tokens, and try to predict the result.
  zh: |-
    **batch size**（批大小）是一起通过模型的序列条数。我们在 LoRA 下改变它，每条序列 64 个 token，并试着预测结果。
- en: |-
    Some memory is **fixed**: the weights, the adapters and their two moments. (Gradients do not count here. As the
    middle picture shows, a LoRA step peaks before any exist.) The rest is paid **per token**.
  zh: |-
    有一部分显存是**固定**的：权重、适配器以及适配器的两个矩。（梯度不算在内。从中间那张图可以看到，LoRA 的峰值出现在梯度产生之前。）其余的则**按 token** 计费。
- en: |-
    Between the layers, each token is a list of numbers, whose length is the **hidden size**. A layer has two halves, and
    each starts with a **norm**, which rescales those numbers. In **attention** the tokens look at each other: a token's
    **query** says what it looks for, its **key** what it offers, and its **value** what it hands over. The wider second
    half is the **MLP**. A "projection" is a product with one matrix.
  zh: |-
    在层与层之间，每个 token 是一串数，其长度称为**隐藏维度**（hidden size）。每一层分两半，每一半都以一个**归一化层**（norm）开头，它把这些数重新缩放。在**注意力**（attention）里，token 互相查看：一个 token 的 **query** 表示它在找什么，**key** 表示它能提供什么，**value** 是它交出去的内容。更宽的后一半是 **MLP**。图中的“projection”（投影）指与一个矩阵相乘。
- en: |-
    Those two kinds are nearly all of it, so our formula leaves out the rest. Every value takes 4 bytes. A CPU saves 6
    tensors of the hidden size, as in the diagram. A GPU saves 8, because in fp32 it needs the keys and the values at that
    size too (lesson 06 says why).
  zh: |-
    这两类几乎就是全部，所以我们的公式略去其余部分。每个数占 4 字节。CPU 保存 6 个隐藏维度大小的张量，如图所示。GPU 保存 8 个，因为在 fp32 下，它要求 key 和 value 也有这么大（原因见第 06 课）。
- en: |-
    Three lines of arithmetic come within a few percent of the measurements. Notice that the line does not start at
    zero: halving the batch does not halve the memory, and a batch cannot be smaller than 1.
  zh: |-
    三行算术，与实测只差百分之几。注意这条线并不从零开始：batch 减半，显存不会减半，而且 batch 最小只能是 1。
- en: |-
    `estimate` is that formula with all its small terms, for a model of any size. Before we trust it, let's compare it
    with the three steps that we measured.
  zh: |-
    `estimate` 就是这个公式加上所有零碎的小项，适用于任意大小的模型。先别急着信它，拿刚才实测的三个训练步来对一对。
- en: |-
    ### A scale model
  zh: |-
    ### 缩比模型
- en: |-
    An engineer tests a small model of a ship before building the ship. That works only if the proportions are the same.
    Our model has a very large vocabulary for its size, so we change two things. `layers=4` keeps the first four layers,
    which makes it quick. `vocab=2000` keeps the first 2,000 tokens of the vocabulary. Our model's layers are about a
    seventh as wide as Llama-3-8B's, so we also give it sequences about a seventh as long.
  zh: |-
    工程师造船之前，会先拿小船模做试验。前提是比例得一样。我们的模型个头小，词表却很大，所以要改两处。`layers=4` 只保留前四层，这样跑得快。`vocab=2000` 只保留词表的前 2,000 个 token。我们模型每层的宽度约为 Llama-3-8B 的七分之一，所以序列长度（sequence length）也取它的七分之一左右。
- en: |-
    So a change has about the same effect on the scale model as at full size. Most later lessons measure on it. It
    cannot write good text, so lessons about the loss or the logits keep the whole vocabulary.
  zh: |-
    可见，同一个改动在缩比模型（scale model）上和在全尺寸模型上效果差不多。后面的课大多在它上面测量。它写不出像样的文字，所以讲损失或 logits 的课仍然保留完整的词表。
- en: |-
    ## ★ Scale up
  zh: |-
    ## ★ 放大到真实规模
- en: |-
    `estimate` works a step out from the model's shape, so it needs no GPU. Here is the case: Llama-2-7B on an A100 with
    40 GB. Under LoRA we load it in **bf16**, at 2 bytes per number (lesson 01 says what that costs).
  zh: |-
    `estimate` 根据模型的结构算出一个训练步，所以不需要 GPU。下面是案例：40 GB 的 A100 上的 Llama-2-7B。用 LoRA 时我们以 **bf16** 加载，每个数 2 字节（代价是什么，第 01 课会讲）。
- en: |-
    A GPU also needs **overhead**: the memory of CUDA, NVIDIA's software, and gaps between tensors. It varies, so a
    prediction close to the limit is called **tight**. Later figures often show only the peak, as a bar with the overhead
    hatched.
  zh: |-
    GPU 上还有**额外开销**（overhead）：NVIDIA 的软件 CUDA 所占的显存，以及张量之间的空隙。它每次都不太一样，所以接近上限的预测称为**临界**（tight）。后面的图常常只画峰值，画成一根柱子，额外开销用斜线表示。
- en: |-
    ### Your turn
  zh: |-
    ### 轮到你了
- en: |-
    Start from the last preset, and raise the batch size until the run is tight. Which component grew most? Back at batch
    1, which cards take Qwen2.5-32B?
  zh: |-
    从最后一个预设开始，调大 batch size，直到变成临界。哪个部分涨得最多？把 batch 调回 1，哪些卡放得下 Qwen2.5-32B？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    The run is tight from batch 15. The logits grew most, to 11.0 GiB, and then the activations, to 8.0 GiB. The weights
    did not grow at all. At batch 1, Qwen2.5-32B fits on the H100, the A100-80GB and the H200. The list under the figure
    shows all cards at once.
  zh: |-
    从 batch 15 开始就是临界。logits 涨得最多，到了 11.0 GiB；其次是激活值，到了 8.0 GiB。权重一点没涨。batch 为 1 时，H100、A100-80GB 和 H200 放得下 Qwen2.5-32B。图下方的列表一次列出了所有的卡。
- en: |-
    ## ★ Check the advice
  zh: |-
    ## ★ 检验论坛建议
- en: |-
    The post had one more detail: its author said that checkpointing was *on*. By the last panel, that run should have
    fitted easily. So some setting was not what they believed. Lessons 01 and 05 find it.
  zh: |-
    原帖还有一个细节：作者说梯度检查点是*开着*的。照最后一张小图看，那次训练本该轻松放下。可见有某项设置并不是作者以为的那样。第 01 课和第 05 课会把它找出来。
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    transformers (`TrainingArguments`)
  zh: |-
    transformers（`TrainingArguments`）
- en: |-
    TRL (`SFTConfig`)
  zh: |-
    TRL（`SFTConfig`）
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    Batch size
  zh: |-
    batch size
- en: |-
    `per_device_train_batch_size`: **8** unless you set it
  zh: |-
    `per_device_train_batch_size`：不设置就是 **8**
- en: |-
    the same
  zh: |-
    同左
- en: |-
    Checkpointing
  zh: |-
    梯度检查点
- en: |-
    `activation_checkpointing=True` (`gradient_checkpointing` before version 5.23); off by default
  zh: |-
    `activation_checkpointing=True`（5.23 版之前叫 `gradient_checkpointing`）；默认关闭
- en: |-
    on by default since 0.22
  zh: |-
    从 0.22 起默认开启
- en: |-
    on unless `disable_gradient_checkpointing: true`
  zh: |-
    默认开启，除非设置 `disable_gradient_checkpointing: true`
- en: |-
    To see what took effect on a GPU, measure a step *after the first*, when the optimizer's state exists:
  zh: |-
    想知道在 GPU 上实际生效的是什么，要测*第一步之后*的某一步，那时优化器状态才存在：
- en: |-
    That is the number that `measure` reports. `nvidia-smi`, the GPU's own monitor, shows more, because it includes the
    overhead.
  zh: |-
    `measure` 报告的就是这个数。GPU 自带的监控工具 `nvidia-smi` 显示的数更大，因为它包含额外开销。
- en: |-
    <details><summary>Note: kernels from the Hub</summary>
  zh: |-
    <details><summary>注：来自 Hub 的 kernel</summary>
- en: |-
    On a GPU, transformers 5.27 replaces some of PyTorch's operations with its own, which it downloads from the Hugging
    Face Hub. They save other tensors, and without a network the model fails to load. The lessons switch them off in
    `quiet_libraries()`. To do the same, pass `use_kernels=False` to `from_pretrained`.
  zh: |-
    在 GPU 上，transformers 5.27 会把 PyTorch 的一些运算换成它自己从 Hugging Face Hub 下载的版本。它们保存的张量不同，而且没有网络时模型会加载失败。各课在 `quiet_libraries()` 里把它们关掉了。你也想这样做的话，给 `from_pretrained` 传入 `use_kernels=False`。
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. Full fine-tuning in fp32 with AdamW takes **16 bytes per parameter** before any data: 4 for the weight, 4 for its
       gradient and 8 for the two moments.
    2. Activations and logits are paid **per token**, and the tokens in a step are batch size × length.
    3. A run fails at its **peak**. Find the largest component there before you choose a fix.
  zh: |-
    1. 用 AdamW 做 fp32 全量微调，还没喂数据就要**每个参数 16 字节**：权重 4 字节，梯度 4 字节，两个矩 8 字节。
    2. 激活值和 logits **按 token** 计费，一步的 token 数是 batch size × 长度。
    3. 训练总是死在**峰值**上。先找出峰值时最大的部分，再选办法。
- en: |-
    ## Extra: every tensor that a layer saves
  zh: |-
    ## 选读：一层保存的每一个张量
- en: |-
    The course's formulas keep the diagram's list, with transformers' own names: `q_proj` is the matrix that makes the queries,
    and `silu` is the MLP's activation function. Each tensor has a row for every token. Let's print the list, and count.
  zh: |-
    课程的公式里就有示意图中的这份清单，用的是 transformers 自己的命名：`q_proj` 是生成 query 的矩阵，`silu` 是 MLP 的激活函数。每个张量里，每个 token 占一行。把清单打印出来数一数。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>A model has 3 billion parameters. What does full fine-tuning in fp32 with AdamW need, before any data?</summary>
  zh: |-
    <details><summary>一个模型有 30 亿参数。用 AdamW 做 fp32 全量微调，不算数据需要多少显存？</summary>
- en: |-
    3 billion × 16 bytes = 48 GB, which is about 45 GiB.
  zh: |-
    30 亿 × 16 字节 = 48 GB，约合 45 GiB。
- en: |-
    <details><summary>A LoRA run is out of memory, and its largest component is the logits. Will checkpointing fix it?</summary>
  zh: |-
    <details><summary>一次 LoRA 训练 OOM 了，最大的部分是 logits。开梯度检查点能解决吗？</summary>
- en: |-
    Only if the activations are large too. Checkpointing does not change the logits. Fewer tokens in the batch reduce
    both.
  zh: |-
    除非激活值也很大，否则不能。梯度检查点不改变 logits。减少 batch 里的 token 数，两者都会变小。
- en: |-
    <details><summary>You halve the batch size. Why does the peak not halve?</summary>
  zh: |-
    <details><summary>batch size 减半了，为什么峰值没有减半？</summary>
- en: |-
    The weights and the optimizer's state are a fixed cost. Only the part that is paid per token halves.
  zh: |-
    权重和优化器状态是固定开销。减半的只有按 token 计费的那部分。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [PyTorch: Autograd mechanics](https://pytorch.org/docs/stable/notes/autograd.html). How PyTorch records the
      forward pass so that it can compute gradients.
    - [Transformers: GPU memory usage](https://huggingface.co/docs/transformers/v5.14.0/model_memory_anatomy). What
      fills the GPU during training, counted in bytes per parameter.
    - [PyTorch: memory_stats](https://docs.pytorch.org/docs/stable/generated/torch.cuda.memory.memory_stats.html). The
      meaning of each GPU memory counter, such as allocated, reserved and peak.
  zh: |-
    - [PyTorch: Autograd mechanics](https://pytorch.org/docs/stable/notes/autograd.html)。PyTorch 如何记录前向传播，以便计算梯度。
    - [Transformers: GPU memory usage](https://huggingface.co/docs/transformers/v5.14.0/model_memory_anatomy)。训练时显存被什么占用，按每个参数的字节数来算。
    - [PyTorch: memory_stats](https://docs.pytorch.org/docs/stable/generated/torch.cuda.memory.memory_stats.html)。allocated、reserved、peak 等各个显存计数器的含义。
- en: |-
    **Lab:** [count a model's weights, and find what autograd saved](../labs/00_where_memory_goes_lab.ipynb)
  zh: |-
    **实验**：[数一数模型的权重，看看 autograd 保存了什么](../labs/00_where_memory_goes_lab.ipynb)
- en: |-
    **Next:** [01 · What does precision buy?](01_precision.ipynb)
  zh: |-
    **下一课**：[01 · 降低精度能换来什么？](01_precision.ipynb)
