format: 1
passages:
- en: |-
    # 04 · What does QLoRA save?
  zh: |-
    # 04 · QLoRA 省了什么？
- en: |-
    *About 31 minutes.*
  zh: |-
    *约 31 分钟。*
- en: |-
    Two cases meet here. In [**32B on one card**](../docs/cases/32b-on-one-card.md), the frozen weights alone fill three
    quarters of an 80 GB card, although the script is called `train_qlora.sh`. In
    [**Ten hours per epoch**](../docs/cases/ten-hours-per-epoch.md), someone asks whether QLoRA would make their LoRA
    run faster. (An **epoch** is one pass over the data.)
  zh: |-
    这一课涉及两个案例。在[**单卡跑 32B**](../docs/cases/32b-on-one-card.md)里，脚本虽然叫 `train_qlora.sh`，光冻结的权重就占了 80 GB 显存（GPU memory）的四分之三。在[**一个 epoch 十小时**](../docs/cases/ten-hours-per-epoch.md)里，有人问换成 QLoRA 能不能让 LoRA 训练变快。（一个 **epoch** 就是把数据完整过一遍。）
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    To **quantize** a weight is to round it to one of a few allowed values, and store only which one. Eight bits can
    name 256 values, and four bits 16. A frozen weight never has to take a small update, so rounding harms it less than
    a trained one. **QLoRA** is LoRA on a model whose frozen weights are stored in 4 bits.
  zh: |-
    所谓**量化**（quantization）一个权重，就是把它舍入到少数几个允许的值之一，然后只记录是哪一个。八位能表示 256 个值，四位能表示 16 个。冻结的权重不需要接受细小的更新，所以舍入对它的伤害比对可训练权重的小。**QLoRA** 就是在冻结权重以 4 位存储的模型上做 LoRA。
- en: |-
    Take a LoRA step on a 16-bit model, with checkpointing and a short sequence. Call its peak 100%.
  zh: |-
    在 16 位模型上跑一步 LoRA，开启梯度检查点（gradient checkpointing），序列较短。把它的峰值（peak）记为 100%。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    The bitsandbytes library quantizes a model as it loads. It offers **int8**, with 8 bits, and **NF4** ("normal
    float"), whose 16 values lie closest together near zero, where most weights are. Beside the rounded weights it keeps
    **scales**, which say how large they were. **Double quantization** rounds those scales too.
  zh: |-
    bitsandbytes 库在加载模型的同时完成量化。它提供 8 位的 **int8**，还有 **NF4**（“normal float”），后者的 16 个值在零附近最密集，而大多数权重正在那里。除了舍入后的权重，它还保存**缩放因子**（scale），记录权重原来有多大。**双重量化**（double quantization）则把这些缩放因子也做一次舍入。
- en: |-
    In our runs, QLoRA uses NF4 with double quantization. We measure LoRA steps on
    [lesson 00](00_where_memory_goes.ipynb)'s **scale model**, here with eight layers. Its 64 tokens stand for about 512
    in a 7B model. The last bar adds a line that most QLoRA scripts contain, peft's
    `prepare_model_for_kbit_training`. "k-bit" means 4 or 8 bits. The line turns all that is not quantized into fp32.
  zh: |-
    在我们的测量里，QLoRA 用的是 NF4 加双重量化。我们在[第 00 课](00_where_memory_goes.ipynb)的**缩比模型**（scale model）上测 LoRA 训练步，这里取八层。它的 64 个 token 相当于 7B 模型的 512 个左右。最后一根柱子加上了大多数 QLoRA 脚本里都有的一行：peft 的 `prepare_model_for_kbit_training`。“k-bit”指 4 位或 8 位。这一行把所有没量化的部分转成 fp32。
- en: |-
    Four bits are a quarter of sixteen, but the peak is more than a quarter. The embedding and the head are never
    quantized. And each matrix is unpacked to 16 bits for the moment of its product, which is the grey component. The
    preparing line adds some memory back.
  zh: |-
    四位是十六位的四分之一，峰值却不止四分之一。嵌入层（embedding）和输出头（head）从不量化。而且每个矩阵在做乘法的那一刻都要还原成 16 位，这就是灰色部分。那行预处理代码又把一些显存加了回来。
- en: |-
    ### What QLoRA does not change
  zh: |-
    ### QLoRA 改变不了什么
- en: |-
    Only the weights became smaller. So let's make the rest large: a sequence four times as long, and no checkpointing.
  zh: |-
    变小的只有权重。那我们就把其余部分做大：序列加长到四倍，并且关掉梯度检查点。
- en: |-
    QLoRA saves about the same number of bytes as before. It is a fix for large weights, and not for long sequences.
  zh: |-
    QLoRA 省下的字节数和刚才差不多。它治的是权重太大，不是序列太长。
- en: |-
    int8 even *adds* activations, because each 8-bit layer holds on to its input until the backward pass. On a long
    sequence that can cancel the saving.
  zh: |-
    int8 甚至会*增加*激活值，因为每个 8 位的层都会把自己的输入一直留到反向传播。序列很长时，这可能把节省的部分抵消掉。
- en: |-
    ### The price: a higher loss
  zh: |-
    ### 代价：损失变高
- en: |-
    What does the rounding cost? For this we need the whole model. We load it each way, count the bits of its layers'
    matrices, and take the loss on a page of English. (The text is model-written, for this course.)
  zh: |-
    舍入的代价有多大？这要用完整的模型来看。我们用每种方式各加载一次，数一数各层矩阵的位数，再在一页英文上计算损失。（这段文字是模型为本课程写的。）
- en: |-
    What does a rise of 0.2 mean? The loss is a logarithm, and $e^{0.2}$ is about 1.2: the model is as unsure as if it
    had a fifth more words to choose from at every step. Double quantization adds nothing to that, so switch it on.
  zh: |-
    损失升高 0.2 意味着什么？损失是个对数，而 $e^{0.2}$ 约为 1.2：模型的不确定程度，就好比每一步的候选词都多了五分之一。双重量化不会让它再升高，所以放心打开。
- en: |-
    This is the price before any training, on a very small model. Adapters can recover some of it, and another model
    will lose a different amount. So make this comparison on your own model and text: it takes one forward pass each
    way.
  zh: |-
    这是在一个很小的模型上、还没做任何训练时的代价。适配器（adapter）能挽回一部分，换个模型损失的程度也会不同。所以请用你自己的模型和文本做一次这样的对比：每种方式只需一次前向传播（forward pass）。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    Here is quantization, complete, with 15 evenly spaced values for simplicity. Cut the matrix into **blocks**. In
    each, divide by the largest weight, which is the block's scale, and round.
  zh: |-
    下面就是量化的全部内容，为简单起见用了 15 个等间距的值。把矩阵切成若干**块**（block）。每一块都除以其中最大的权重，也就是这一块的缩放因子，然后舍入。
- en: |-
    One scale for the whole matrix gives a large error: a few large weights set the scale, and the ordinary ones round
    to zero. With small blocks a large weight affects only its own block, but each costs an fp32 scale. bitsandbytes
    takes blocks of 64, and that is the 4.5 bits that we measured. Double quantization stores each scale in 8 bits.
  zh: |-
    整个矩阵共用一个缩放因子，误差会很大：缩放因子由少数几个大权重决定，普通的权重都被舍入成了零。块分得小，大权重就只影响它所在的那一块，但每一块都要多存一个 fp32 的缩放因子。bitsandbytes 以 64 个数为一块，我们测到的 4.5 位就是这么来的。双重量化则用 8 位存储每个缩放因子。
- en: |-
    So we can predict what stays in memory between steps.
  zh: |-
    这样就能预测两步之间留在显存里的量了。
- en: |-
    ### Merging
  zh: |-
    ### 合并
- en: |-
    After training you may **merge** the adapters: add $BA$ to $W$, so that the model is one piece again. What if $W$ is
    stored in 4 bits? Let's add an update of 2% of the weights' size, and round the sum back to 4 bits.
  zh: |-
    训练结束后，你可以**合并**（merge）适配器：把 $BA$ 加到 $W$ 上，让模型重新成为一个整体。可如果 $W$ 是以 4 位存储的呢？我们加上一个大小为权重 2% 的更新，再把和舍入回 4 位。
- en: |-
    Nearly every weight rounds back to where it was, like lesson 01's lost updates. So keep the adapters apart, or merge
    them into a **16-bit** copy of the model. That takes the 16-bit model's memory, but it can be the computer's RAM.
  zh: |-
    几乎每个权重都被舍入回了原处，就像第 01 课里丢掉的那些更新。所以要么把适配器单独保存，要么把它们合并进模型的 **16 位**副本。合并需要装得下 16 位模型的空间，不过用主机内存就行。
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    Here is "32B on one card", on a 24 GB card.
  zh: |-
    下面是“单卡跑 32B”，换到一张 24 GB 的卡上。
- en: |-
    The post reports 60 to 70 GB for its first run, which is the first bar. Its final script has QLoRA in its name, but
    **never quantizes** either: in LLaMA-Factory only `quantization_bit` does that, and the script does not set it.
  zh: |-
    原帖说第一次训练占了 60 到 70 GB，对应第一根柱子。最终的脚本名字里带着 QLoRA，却同样**根本没有量化**：在 LLaMA-Factory 里，只有 `quantization_bit` 能开启量化，而脚本没有设置它。
- en: |-
    The last bar is a warning. Once the weights are small, the other components decide, and QLoRA does nothing for them.
  zh: |-
    最后一根柱子是个提醒。权重变小之后，起决定作用的就是其他部分，而 QLoRA 对它们无能为力。
- en: |-
    Start from "QLoRA". What is the longest sequence that fits? Then choose a T4, load as fp16, and find the largest
    model that it can train.
  zh: |-
    从“QLoRA”开始。放得下的最长序列是多长？然后选 T4，以 fp16 加载，找出它能训练的最大模型。
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Sequences fit up to 1,495 tokens. The 4-bit weights fill most of the card, so little is left for the logits. On a
    T4, the largest model that the widget shows as fitting is gemma-3-12b-it. The 32B models do not fit, even in
    4 bits.
  zh: |-
    序列最长到 1,495 个 token 都放得下。4 位权重占了大半张卡，留给 logits 的空间不多。在 T4 上，控件显示放得下的最大模型是 gemma-3-12b-it。32B 的模型即使量化到 4 位也放不下。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    A CPU cannot tell us about a GPU's speed, so for the last claim we turn to runs that others have published. Some
    trained the same model both ways on a T4.
  zh: |-
    从 CPU 看不出 GPU 的速度，所以最后一条说法要借助别人公开的训练记录。其中有人在 T4 上用两种方式训练了同一个模型。
- en: |-
    <details><summary>Note: how large is the gap on a newer card?</summary>
  zh: |-
    <details><summary>注：在较新的卡上差距有多大？</summary>
- en: |-
    With autocast and thousands of tokens per step, we estimate that the two are within 10% of each other. That is less
    than the estimate's error, so it names no winner. Unpacking costs QLoRA time. But plain LoRA loses about as much,
    because peft copies each adapter's input to fp32.
  zh: |-
    开着 autocast、每步几千个 token 时，我们估算两者相差不超过 10%。这小于估算的误差，所以分不出胜负。还原矩阵让 QLoRA 多花时间，但普通 LoRA 损失的也差不多，因为 peft 要把每个适配器的输入复制成 fp32。
- en: |-
    So QLoRA will not help "Ten hours per epoch". Lesson 09 looks for what would.
  zh: |-
    可见 QLoRA 帮不了“一个 epoch 十小时”。第 09 课会去找真正管用的办法。
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    In transformers and TRL:
  zh: |-
    在 transformers 和 TRL 中：
- en: |-
    In LLaMA-Factory, `quantization_bit: 4` gives NF4 with double quantization. Its other quantization settings do
    nothing without that one.
  zh: |-
    在 LLaMA-Factory 中，`quantization_bit: 4` 给出的就是 NF4 加双重量化。少了这一项，其他量化设置都不起作用。
- en: |-
    To see that it took effect, check the model's size. A 7B model should come to 3.5 to 7.5 GiB, not 13 or more.
  zh: |-
    想确认是否生效，就查模型的大小。7B 模型应该在 3.5 到 7.5 GiB 之间，而不是 13 GiB 以上。
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. QLoRA stores the layers' frozen weights in a little over **4 bits**. The embedding, the head, the activations and
       the logits stay as they were.
    2. It costs **a higher loss, and usually more time**. Use it when the 16-bit weights do not fit.
    3. A script's name does not prove that it quantizes. **Check the model's size.**
  zh: |-
    1. QLoRA 用略多于 **4 位**来存储各层冻结的权重。嵌入层、输出头、激活值（activations）和 logits 都保持原样。
    2. 它的代价是**损失更高，通常耗时也更长**。16 位权重放不下时再用它。
    3. 脚本的名字证明不了它做了量化。**要查模型的大小**。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>About how much do the layers of a model with 30 billion parameters take in NF4 with double quantization?</summary>
  zh: |-
    <details><summary>一个 300 亿参数的模型，用 NF4 加双重量化后，各层大约占多少显存？</summary>
- en: |-
    30 billion × 4.13 bits ÷ 8 = 15.5 GB. The embedding and the head come on top, in 16 bits.
  zh: |-
    300 亿 × 4.13 位 ÷ 8 = 15.5 GB。此外还要加上 16 位的嵌入层和输出头。
- en: |-
    <details><summary>A QLoRA run fits at 1,024 tokens and not at 8,192. Would fewer bits fix it?</summary>
  zh: |-
    <details><summary>一次 QLoRA 训练在 1,024 个 token 时放得下，8,192 个时放不下。再减少位数能解决吗？</summary>
- en: |-
    Probably not. What grew is the activations and the logits, and 4-bit weights do not reduce those. int8 even adds
    activations.
  zh: |-
    多半不能。变大的是激活值和 logits，而 4 位权重不会减少它们。int8 甚至还会增加激活值。
- en: |-
    <details><summary>Why should you not merge an adapter into 4-bit weights?</summary>
  zh: |-
    <details><summary>为什么不该把适配器合并进 4 位权重？</summary>
- en: |-
    The update is smaller than the gap between two 4-bit values, so most of it is rounded away.
  zh: |-
    更新量比相邻两个 4 位值的间隔还小，所以大部分都会被舍入掉。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Dettmers et al. (2023): QLoRA, the authors'
      repository](https://github.com/artidoro/qlora/blob/046b26e387903a99c61abe11c0d9c94718312bad/README.md). How LoRA
      trains on a frozen 4-bit model, with a link to the paper.
    - [bitsandbytes:
      LLM.int8()](https://github.com/bitsandbytes-foundation/bitsandbytes/blob/81e6345ddf893c594f6d76406a388fa012cb0a29/docs/source/reference/nn/linear8bit.mdx).
      How 8-bit layers keep a few very large values in 16 bits.
    - [Transformers: Bitsandbytes](https://huggingface.co/docs/transformers/quantization/bitsandbytes). How to use a
      model with 8-bit or 4-bit weights.
  zh: |-
    - [Dettmers et al. (2023): QLoRA，作者的代码仓库](https://github.com/artidoro/qlora/blob/046b26e387903a99c61abe11c0d9c94718312bad/README.md)。LoRA 如何在冻结的 4 位模型上训练，附有论文链接。
    - [bitsandbytes: LLM.int8()](https://github.com/bitsandbytes-foundation/bitsandbytes/blob/81e6345ddf893c594f6d76406a388fa012cb0a29/docs/source/reference/nn/linear8bit.mdx)。8 位的层如何把少数特别大的值保留为 16 位。
    - [Transformers: Bitsandbytes](https://huggingface.co/docs/transformers/quantization/bitsandbytes)。如何使用 8 位或 4 位权重的模型。
- en: |-
    **Lab:** [write a blockwise 4-bit quantizer](../labs/04_qlora_lab.ipynb)
  zh: |-
    **实验**：[写一个分块的 4 位量化器](../labs/04_qlora_lab.ipynb)
- en: |-
    **Next:** [05 · Is length really squared?](05_sequence_length.ipynb)
  zh: |-
    **下一课**：[05 · 显存真的随长度平方增长吗？](05_sequence_length.ipynb)
