format: 1
passages:
- en: |-
    # 02 · What does the optimizer cost?
  zh: |-
    # 02 · 优化器要占多少显存？
- en: |-
    *About 24 minutes.*
  zh: |-
    *约 24 分钟。*
- en: |-
    The case: [**32B on one card**](../docs/cases/32b-on-one-card.md). Someone wants to fine-tune a 32B Qwen model on
    one 80 GB card. They are told that full fine-tuning takes 256 GB, so they use LoRA, and that nearly fills the card
    too. One reply has a fix for both: "switch to an 8-bit optimizer".
  zh: |-
    案例：[**单卡跑 32B**](../docs/cases/32b-on-one-card.md)。有人想在一张 80 GB 的卡上微调 32B 的 Qwen 模型。听说全量微调（full fine-tuning）要 256 GB，于是改用 LoRA，结果卡还是几乎被占满。有条回复声称一招就能解决这两个问题：“换成 8 位优化器”。
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    In lesson 00 the largest component of full fine-tuning was the optimizer's state: AdamW's two moments, 8 of the 16
    bytes per parameter. **8-bit AdamW**, from the bitsandbytes library, rounds each moment to one byte, so its state is
    a quarter of the size. Call the peak of a full fine-tuning step with AdamW 100%.
  zh: |-
    第 00 课里，全量微调最大的部分是优化器状态（optimizer state）：AdamW 的两个矩，在每个参数的 16 字节里占了 8 字节。bitsandbytes 库的 **8 位 AdamW** 把每个矩舍入到一个字节，所以状态只有原来的四分之一。把用 AdamW 做一步全量微调的峰值（peak）记为 100%。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    There are two more optimizers to compare.
  zh: |-
    另外还有两种优化器要一起比较。
- en: |-
    - **SGD** (stochastic gradient descent) just moves each weight against its gradient. With **momentum** it keeps one
      running average of the gradient.
    - **Adafactor** drops Adam's first moment, and keeps the second only as one number for each row of a matrix and one
      for each column.
  zh: |-
    - **SGD**（随机梯度下降）只是让每个权重沿梯度的反方向移动。加上**动量**（momentum）后，它会维护一个梯度的滑动平均。
    - **Adafactor** 丢掉了 Adam 的一阶矩，二阶矩也只为矩阵的每一行、每一列各保留一个数。
- en: |-
    An optimizer creates its state in its first update. So we give each one a matrix of the size of the model's, make
    one update, and count what it kept.
  zh: |-
    优化器在第一次更新时才创建状态。所以我们给每种优化器一个与模型里同样大小的矩阵，更新一次，再数它留下了什么。
- en: |-
    The 8-bit state is a little over 2 bytes because every block of 256 numbers also keeps a scale, which says how large
    they are.
  zh: |-
    8 位状态比 2 字节略多，因为每 256 个数组成一块，每块还要存一个缩放因子（scale），记录这些数有多大。
- en: |-
    Now whole steps of full fine-tuning, in fp32. We use [lesson 00](00_where_memory_goes.ipynb)'s **scale model**, here
    with eight layers.
  zh: |-
    现在跑完整的 fp32 全量微调训练步。我们用[第 00 课](00_where_memory_goes.ipynb)的**缩比模型**（scale model），这里取八层。
- en: |-
    A quarter of the state is not a quarter of the memory. The weights and the gradients are as large as ever, and plain
    SGD, which keeps nothing, shows the limit of what any optimizer can save.
  zh: |-
    状态降到四分之一，不等于显存（GPU memory）降到四分之一。权重和梯度还是那么大；什么都不保存的普通 SGD，就是任何优化器能省的极限。
- en: |-
    Adafactor peaks later, during the update, and has a grey component. It keeps almost nothing *between* updates, but
    *during* one it makes temporary tensors as large as the matrix that it is working on. So an optimizer has two costs.
  zh: |-
    Adafactor 的峰值来得更晚，出现在更新过程中，而且多了一块灰色。它在两次更新*之间*几乎什么都不保存，但在更新*当中*会产生临时张量，大小与正在处理的矩阵相当。可见优化器有两种开销。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    The first cost is simple. Between steps the gradients are freed, and what stays is 4 bytes per weight plus the state
    that we counted above.
  zh: |-
    第一种开销很简单。两步之间梯度已被释放，留下的是每个权重 4 字节，再加上刚才数过的状态。
- en: |-
    The second cost, the temporaries, is easy to miss. On a GPU, a plain `torch.optim.AdamW(...)` updates all the
    matrices at once, and makes one temporary as large as all of them together. The **fused** kind, `fused=True`, does
    the same arithmetic in place. A CPU takes the matrices in turn and never shows this, so we ask the formulas:
  zh: |-
    第二种开销是临时张量，很容易被忽略。在 GPU 上，普通的 `torch.optim.AdamW(...)` 会同时更新所有矩阵，产生的临时张量和它们加起来一样大。**融合**（fused）版本，即 `fused=True`，则原地完成同样的运算。CPU 是逐个处理矩阵的，看不到这个现象，所以我们用公式来算：
- en: |-
    transformers' `Trainer` uses the fused kind. In a loop of your own, that one argument is worth 4 bytes per
    parameter.
  zh: |-
    transformers 的 `Trainer` 用的就是融合版本。如果你自己写训练循环，这一个参数就能让每个模型参数省下 4 字节。
- en: |-
    ### The price: what the state is for
  zh: |-
    ### 代价：这些状态有什么用
- en: |-
    If SGD is free, why does everyone pay for Adam? Let's give each optimizer the gradients of ten real texts, one after
    the other. Then we compare how far it has moved each matrix of three layers, at the same learning rate.
  zh: |-
    既然 SGD 不占显存，为什么大家都愿意为 Adam 买单？我们把十段真实文本的梯度依次交给每种优化器，然后比较：学习率（learning rate）相同时，它把三层里的各个矩阵移动了多远。
- en: |-
    Gradients differ a lot from one matrix to the next, so no single learning rate suits SGD: it is too small for some
    matrices or too large for others. Adam divides each gradient by its own usual size, which is what the second moment
    remembers, and so every matrix moves about equally far.
  zh: |-
    不同矩阵的梯度相差很大，所以没有哪个学习率适合 SGD：不是对某些矩阵太小，就是对另一些太大。Adam 把每个梯度除以它自己平常的大小，二阶矩记的正是这个，于是每个矩阵移动的幅度都差不多。
- en: |-
    8-bit AdamW keeps that moment, rounded. Adafactor keeps a summary of it. SGD does not keep it. How much each costs
    in final quality depends on the task, and ten steps cannot tell us.
  zh: |-
    8 位 AdamW 保留了这个矩，只是做了舍入；Adafactor 保留它的摘要；SGD 完全不保留。它们各自对最终效果有多大影响，取决于任务，只跑十步是看不出来的。
- en: |-
    <details><summary>Note: paged optimizers</summary>
  zh: |-
    <details><summary>注：分页优化器</summary>
- en: |-
    You will also see `paged_adamw_8bit`. Its state is the same size, but lies in memory that the GPU's driver may move
    out to the computer's own RAM when the card is full, and fetch back for the update. That can get a run through a
    short spike, at a cost in time. PyTorch's counters do not see paged memory, so it *looks* like a saving even when
    nothing has moved. This course counts it as on the card.
  zh: |-
    你还会见到 `paged_adamw_8bit`。它的状态大小不变，只是放在分页（paged）显存里：卡满了的时候，GPU 驱动可以把它挪到主机内存，更新时再取回来。这能帮训练熬过短暂的尖峰，代价是时间。PyTorch 的计数器看不到分页显存，所以即使什么都没挪走，*看起来*也像省了。本课程把它算作在卡上。
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    At 7B the picture is the same: 4 bytes of weight and 4 of gradient, plus the state. The last two bars are LoRA.
  zh: |-
    到了 7B，情况完全一样：权重 4 字节，梯度 4 字节，再加状态。最后两根柱子是 LoRA。
- en: |-
    Under LoRA only the adapters have a state, and you cannot see it.
  zh: |-
    用 LoRA 时只有适配器（adapter）才有状态，小到图上根本看不见。
- en: |-
    Start from "Full in fp32, 8-bit AdamW" and choose Llama-3-8B. Does it still fit? Then choose Qwen2.5-32B. With which
    optimizer, dtype and card does training it in full even come close?
  zh: |-
    从“Full in fp32, 8-bit AdamW”开始，选 Llama-3-8B。还放得下吗？再选 Qwen2.5-32B。用哪种优化器、哪种 dtype、哪张卡，全量训练它才勉强有希望？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Llama-3-8B is tight: its tensors take 75.0 GiB. Qwen2.5-32B comes close only in bf16, on the H200, and with an
    optimizer that keeps almost no state. With SGD it takes 122.1 GiB, and with Adafactor 133.8 GiB. Both are tight.
  zh: |-
    Llama-3-8B 是临界（tight）：张量占 75.0 GiB。Qwen2.5-32B 只有用 bf16、在 H200 上、再配一个几乎没有状态的优化器才有希望。用 SGD 要 122.1 GiB，用 Adafactor 要 133.8 GiB，两者都是临界。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    So no optimizer puts that model on that card in full, and none makes its LoRA run much smaller. What fills the card
    is the frozen weights, and lessons 03 and 04 continue the case.
  zh: |-
    所以，没有哪种优化器能让那个模型在那张卡上做全量微调，也没有哪种能让它的 LoRA 训练小多少。占满显卡的是冻结的权重，第 03 课和第 04 课会接着讲这个案例。
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    transformers, TRL and LLaMA-Factory all call the setting `optim`.
  zh: |-
    在 transformers、TRL 和 LLaMA-Factory 里，这项设置都叫 `optim`。
- en: |-
    State per trained parameter
  zh: |-
    每个可训练参数的状态
- en: |-
    Good to know
  zh: |-
    备注
- en: |-
    8 bytes
  zh: |-
    8 字节
- en: |-
    The default
  zh: |-
    默认值
- en: |-
    Not fused: it takes 4 more during the update
  zh: |-
    没有融合：更新时还要再多 4 字节
- en: |-
    about 2
  zh: |-
    约 2 字节
- en: |-
    Need bitsandbytes. `Trainer` keeps the embedding's state in 32 bits
  zh: |-
    需要 bitsandbytes。`Trainer` 会把嵌入层（embedding）的状态保持在 32 位
- en: |-
    almost none
  zh: |-
    几乎没有
- en: |-
    Tune the learning rate again
  zh: |-
    学习率要重新调
- en: |-
    none
  zh: |-
    没有
- en: |-
    Rarely used for language models, for the reason above
  zh: |-
    很少用于语言模型，原因见上文
- en: |-
    To see what took effect, count the state after the first update:
  zh: |-
    想知道实际生效的是什么，就在第一次更新之后数一数状态：
- en: |-
    It does not exist before that. A run that gets through its first forward and backward pass, and then fails in
    `optimizer.step()` or just after, has no room for this state.
  zh: |-
    在那之前它还不存在。如果训练顺利跑完第一次前向传播（forward pass）和反向传播（backward pass），却在 `optimizer.step()` 里或紧随其后失败，就是没地方放这份状态了。
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. The optimizer's state is paid for each **trained** parameter: 8 bytes for AdamW, 2 for 8-bit AdamW, almost none
       for Adafactor and SGD.
    2. It is half of the fixed cost of full fine-tuning, and almost nothing under LoRA.
    3. An update also needs **temporary** memory. Use the fused AdamW.
  zh: |-
    1. 优化器状态按**参与训练**的参数计费：AdamW 是 8 字节，8 位 AdamW 是 2 字节，Adafactor 和 SGD 几乎为零。
    2. 它占全量微调固定开销的一半，在 LoRA 下则微不足道。
    3. 更新还需要**临时**显存。请用融合版的 AdamW。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>How many bytes per parameter does full fine-tuning in fp32 take with 8-bit AdamW?</summary>
  zh: |-
    <details><summary>用 8 位 AdamW 做 fp32 全量微调，每个参数要多少字节？</summary>
- en: |-
    About 10: 4 for the weight, 4 for its gradient and 2 for the two moments.
  zh: |-
    约 10 字节：权重 4 字节，梯度 4 字节，两个矩 2 字节。
- en: |-
    <details><summary>LoRA trains 20 million parameters. How much does 8-bit AdamW save?</summary>
  zh: |-
    <details><summary>LoRA 训练 2,000 万个参数。换成 8 位 AdamW 能省多少？</summary>
- en: |-
    20 million × 6 bytes = 120 MB. That is too little to matter on a 24 GB card.
  zh: |-
    2,000 万 × 6 字节 = 120 MB。在 24 GB 的卡上，这点量无关紧要。
- en: |-
    <details><summary>The first forward and backward pass work, and then the run is out of memory. What do you check first?</summary>
  zh: |-
    <details><summary>第一次前向和反向传播都正常，随后就 OOM 了。先查什么？</summary>
- en: |-
    The optimizer's state, because it is created in the first update.
  zh: |-
    优化器状态，因为它是在第一次更新时创建的。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [PyTorch: AdamW](https://docs.pytorch.org/docs/stable/generated/torch.optim.AdamW.html). The AdamW update, step by
      step, and its foreach and fused options.
    - [bitsandbytes: 8-bit optimizers](https://huggingface.co/docs/bitsandbytes/explanations/optimizers). How optimizer
      state fits in 8 bits, and when paging moves it to the CPU.
    - [Shazeer and Stern (2018): Adafactor (abstract)](https://icml.cc/virtual/2018/poster/2446). An optimizer that
      saves memory by keeping only row sums and column sums.
  zh: |-
    - [PyTorch: AdamW](https://docs.pytorch.org/docs/stable/generated/torch.optim.AdamW.html)。AdamW 更新的逐步说明，以及 foreach 和 fused 选项。
    - [bitsandbytes: 8-bit optimizers](https://huggingface.co/docs/bitsandbytes/explanations/optimizers)。优化器状态如何装进 8 位，分页又在何时把它挪到 CPU。
    - [Shazeer and Stern (2018): Adafactor（摘要）](https://icml.cc/virtual/2018/poster/2446)。一种只保留行和与列和来节省显存的优化器。
- en: |-
    **Lab:** [predict each optimizer's state to the byte](../labs/02_optimizers_lab.ipynb)
  zh: |-
    **实验**：[预测每种优化器的状态，精确到字节](../labs/02_optimizers_lab.ipynb)
- en: |-
    **Next:** [03 · Does LoRA rank matter?](03_lora_rank.ipynb)
  zh: |-
    **下一课**：[03 · LoRA 的秩重要吗？](03_lora_rank.ipynb)
