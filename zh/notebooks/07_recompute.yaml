format: 1
passages:
- en: |-
    # 07 · What can you recompute?
  zh: |-
    # 07 · 哪些东西可以重算？
- en: |-
    *About 27 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 19 minutes.*
  zh: |-
    *约 27 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 19 分钟。*
- en: |-
    Two cases meet here. In [**Three seconds per step**](../docs/cases/three-seconds-per-step.md), the forum says to
    switch checkpointing on, "for speed". In [**Out of memory at 50%**](../docs/cases/out-of-memory-at-50-percent.md),
    the author raises a setting called gradient accumulation from 4 to 8, to be safe. Both settings keep less in memory
    at one time, and so does a third: the chunked loss.
  zh: |-
    这一课涉及两个案例。在[**一步三秒**](../docs/cases/three-seconds-per-step.md)里，论坛说打开梯度检查点（gradient checkpointing）“可以提速”。在[**跑到 50% 时 OOM**](../docs/cases/out-of-memory-at-50-percent.md)里，作者为了保险，把一项叫梯度累积（gradient accumulation）的设置从 4 调到了 8。这两项设置都能让同一时刻留在显存（GPU memory）里的东西变少，还有第三种办法也是如此：分块损失（chunked loss）。
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    Recall from lesson 00 that checkpointing keeps only each layer's input, and runs the layer again when the backward
    pass reaches it. We will count the arithmetic of a LoRA step in FLOPs, multiplications and additions. Call the step
    without checkpointing 100%.
  zh: |-
    回想第 00 课：梯度检查点只保留每层的输入，反向传播（backward pass）走到这一层时再重算一遍。我们用 FLOPs，即乘法和加法的次数，来统计一步 LoRA 的计算量。把不开梯度检查点的那一步记为 100%。
- en: |-
    ## ★ Measure
  zh: |-
    ## ★ 测一测
- en: |-
    ### ★ Checkpointing
  zh: |-
    ### ★ 梯度检查点
- en: |-
    Switching it on is one call. `peak_of` runs a function and returns the most memory that its tensors held at once.
  zh: |-
    开启它只需一次调用。`peak_of` 运行一个函数，返回其张量同时占用显存的最大值。
- en: |-
    Much less memory, the same gradients, and about 40% *more* work. Checkpointing saves memory and costs time.
  zh: |-
    显存少了很多，梯度完全相同，计算量却*多了*约 40%。梯度检查点省的是显存，花的是时间。
- en: |-
    ### ★ A chunked loss
  zh: |-
    ### ★ 分块损失
- en: |-
    With the activations gone, what is left? Mostly the logits: a number for every entry of the vocabulary, for every
    token, in three copies. But the loss is only a mean over the tokens, so it never needs them all at once. Here it is,
    made 16 tokens at a time:
  zh: |-
    激活值（activations）没了，还剩什么？主要是 logits：每个 token 对词表（vocabulary）里的每一项都有一个数，而且有三份。但损失只是对各个 token 求平均，并不需要同时拿到全部 logits。下面每次只算 16 个 token：
- en: |-
    That is a **chunked loss**. In training, each chunk is also checkpointed, or its logits would be kept for the
    backward pass after all. The Liger and Unsloth libraries do that, and TRL does it by default.
  zh: |-
    这就是**分块损失**。训练时每一块还要加上梯度检查点，否则它的 logits 到头来还是会为反向传播留着。Liger 和 Unsloth 这两个库就是这么做的，TRL 默认也这样做。
- en: |-
    Now whole steps, on 16 layers and one sequence of 1,024 tokens, with chunks of 256. We keep the whole vocabulary,
    because the logits are the subject here.
  zh: |-
    现在跑完整的训练步：16 层，一条 1,024 个 token 的序列，每块 256 个。这里研究的正是 logits，所以保留完整的词表。
- en: |-
    With checkpointing, the activations (orange) rise only briefly, once for each layer as it is run again. The logits
    (pink) are then the peak, and checkpointing cannot lower them. The chunked loss reduces them to a quarter.
  zh: |-
    开了梯度检查点，激活值（橙色）只是短暂地冒头，每重算一层冒一次。于是 logits（粉色）成了峰值（peak），而梯度检查点降不了它。分块损失则把它降到四分之一。
- en: |-
    ### ★ Accumulation
  zh: |-
    ### ★ 梯度累积
- en: |-
    The third way is to send fewer sequences through at once. The backward pass *adds* to the gradients that are there,
    so you can run several small **micro-batches** and then make one update. That is **gradient accumulation**, and
    `gradients_of` does it when you give it several batches.
  zh: |-
    第三种办法是一次少送几条序列。反向传播是把梯度*加*到已有的梯度上的，所以可以先跑几个小的 **micro-batch**（微批次），再更新一次。这就是**梯度累积**；给 `gradients_of` 传入多个 batch，它做的就是这件事。
- en: |-
    The model learns from all the samples in one update, the **effective batch**: batch size × accumulation × GPUs. What
    the card has to hold is one micro-batch. Let's measure both, on [lesson 00](00_where_memory_goes.ipynb)'s **scale
    model**.
  zh: |-
    模型学的是一次更新里的全部样本，即**等效 batch**（effective batch）：batch size × 累积步数 × GPU 数。而显卡只需装下一个 micro-batch。我们在[第 00 课](00_where_memory_goes.ipynb)的**缩比模型**（scale model）上把两者都测一测。
- en: |-
    The first three bars train the same thing. The last three take almost the same memory. So accumulation saves nothing
    *by itself*: it lets you lower the batch size and keep the result. Going from 4 to 8 at batch 1, as in "Out of
    memory at 50%", only changed what the model learns.
  zh: |-
    前三根柱子训练的东西完全相同，后三根占的显存几乎相同。可见梯度累积*本身*什么也不省：它只是让你能在调小 batch size 的同时保持结果不变。像“跑到 50% 时 OOM”那样，在 batch 为 1 时把它从 4 调到 8，改变的只是模型学到的东西。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    The first two fixes each change one term of lesson 00's formula. Checkpointing keeps one tensor per layer where
    there were ten or more. Chunking caps the tokens that have logits. Accumulation is not in the formula at all.
  zh: |-
    前两种办法各改变第 00 课公式中的一项。梯度检查点让每层保留的张量从十个或更多变成一个。分块限制了同时拥有 logits 的 token 数。梯度累积则根本不出现在公式里。
- en: |-
    The formula leaves out the activations of the one layer that is being recomputed, because here they are smaller than
    the logits. On a long enough sequence with both fixes, that one layer sets the peak.
  zh: |-
    公式略去了正在重算的那一层的激活值，因为在这里它们比 logits 小。两种办法都用上、序列又足够长时，决定峰值的就是这一层。
- en: |-
    ### A small model can have large logits
  zh: |-
    ### 小模型也可能有很大的 logits
- en: |-
    A model's name tells you its weights. The logits depend on its vocabulary, which the name does not tell. Gemma 3 has
    262,144 tokens in its vocabulary, even at its smallest size.
  zh: |-
    模型的名字说明的是权重的大小。logits 取决于词表，而名字里看不出词表。Gemma 3 的词表有 262,144 个 token，连最小的型号也是如此。
- en: |-
    ## ★ Scale up
  zh: |-
    ## ★ 放大到真实规模
- en: |-
    Recent 7B models have very large vocabularies too. Here is "Three seconds per step", moved to a 24 GB card, with the
    fixes added one at a time.
  zh: |-
    近来的 7B 模型词表也非常大。下面把“一步三秒”搬到一张 24 GB 的卡上，逐个加上这些办法。
- en: |-
    None of these changes what the model learns. So try them first, before you round the weights to 4 bits or truncate
    your samples.
  zh: |-
    这些办法都不改变模型学到的东西。所以应该最先试它们，然后才轮到把权重量化（quantization）成 4 位或者截断样本。
- en: |-
    ### Your turn
  zh: |-
    ### 轮到你了
- en: |-
    Start from the first preset and choose only the chunked loss. Then only checkpointing. Now do the same for
    Llama-2-7B, whose vocabulary is a fifth of the size. Which fix matters less there?
  zh: |-
    从第一个预设开始，只选分块损失；再只开梯度检查点。然后对词表只有五分之一大的 Llama-2-7B 重复一遍。在它身上，哪种办法的作用变小了？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Qwen2.5-7B starts at 41.2 GiB. The chunked loss alone saves 6.5 GiB, and checkpointing alone 19.2 GiB. For
    Llama-2-7B checkpointing saves about the same, but the chunked loss saves only 1.2 GiB, because a small vocabulary
    makes few logits.
  zh: |-
    Qwen2.5-7B 起初是 41.2 GiB。只用分块损失省 6.5 GiB，只开梯度检查点省 19.2 GiB。对 Llama-2-7B，梯度检查点省得差不多，分块损失却只省 1.2 GiB，因为词表小，logits 就少。
- en: |-
    ## ★ Check the advice
  zh: |-
    ## ★ 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    transformers
  zh: |-
    transformers
- en: |-
    TRL
  zh: |-
    TRL
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    Checkpointing
  zh: |-
    梯度检查点
- en: |-
    `gradient_checkpointing=True`, or from 5.23 `activation_checkpointing`
  zh: |-
    `gradient_checkpointing=True`，从 5.23 起也可用 `activation_checkpointing`
- en: |-
    on by default
  zh: |-
    默认开启
- en: |-
    on unless `disable_gradient_checkpointing: true`
  zh: |-
    默认开启，除非设置 `disable_gradient_checkpointing: true`
- en: |-
    Chunked loss
  zh: |-
    分块损失
- en: |-
    `use_liger_kernel=True`, with the `liger-kernel` package
  zh: |-
    `use_liger_kernel=True`，需要 `liger-kernel` 包
- en: |-
    the default from 1.7
  zh: |-
    从 1.7 起是默认值
- en: |-
    Accumulation
  zh: |-
    梯度累积
- en: |-
    the same
  zh: |-
    同左
- en: |-
    <details><summary>Note: each library's chunked loss</summary>
  zh: |-
    <details><summary>注：各个库的分块损失</summary>
- en: |-
    Those libraries choose other chunks than our 256 tokens, so a `Setup` has `loss="liger"` and `loss="trl_chunked"` for
    them. `use_liger_kernel` also brings Liger's kernels for the layers (lesson 13), which is `fused_kernels=True`. axolotl's
    `chunked_cross_entropy` still makes all the logits, and saves only about half: `loss="axolotl_chunked"`.
  zh: |-
    这些库选的块大小与我们的 256 个 token 不同，所以 `Setup` 为它们提供了 `loss="liger"` 和 `loss="trl_chunked"`。`use_liger_kernel` 还会带上 Liger 用于各层的 kernel（第 13 课），对应 `fused_kernels=True`。axolotl 的 `chunked_cross_entropy` 仍会生成全部 logits，只能省一半左右，对应 `loss="axolotl_chunked"`。
- en: |-
    Checkpointing works only in training mode, and `from_pretrained` returns a model in evaluation mode. `Trainer` calls
    `model.train()` for you; a loop of your own must do so itself, or it gets no checkpointing and no warning.
  zh: |-
    梯度检查点只在训练模式下起作用，而 `from_pretrained` 返回的模型处于评估模式。`Trainer` 会替你调用 `model.train()`；自己写的循环必须自己调用，否则梯度检查点不生效，也没有任何警告。
- en: |-
    In your own loop, also write `loss = model(...).loss`. A variable that holds the whole output keeps one more copy of
    the logits alive through the backward pass.
  zh: |-
    自己写循环时，还应该写成 `loss = model(...).loss`。如果用变量接住整个输出，反向传播期间就会多留一份 logits。
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. **Checkpointing** removes most activations, for about 40% more work. A **chunked loss** removes most logits. With
       one of them, the peak moves to the other's component.
    2. **Accumulation** lets you lower the batch size and keep the effective batch. It cannot go below one sequence.
    3. All three give the **same gradients**, so try them before any fix that changes the training.
  zh: |-
    1. **梯度检查点**去掉大部分激活值，代价是多约 40% 的计算量。**分块损失**去掉大部分 logits。只用其中一种，峰值就会转移到另一种对应的部分上。
    2. **梯度累积**让你调小 batch size 而保持等效 batch 不变。但最少也得有一条序列。
    3. 这三种办法得到的**梯度都不变**，所以先试它们，再考虑会改变训练结果的办法。
- en: |-
    ## Extra: two common mistakes
  zh: |-
    ## 选读：两个常见错误
- en: |-
    **A mean of means.** `gradients_of` gives every micro-batch the same weight, which is right only when they hold the
    same number of tokens. Otherwise a token in a short sequence counts for more than one in a long sequence. Sum the
    tokens' losses, and divide by the tokens in the whole update. transformers' `Trainer` does that for you.
  zh: |-
    **对均值再求均值**。`gradients_of` 给每个 micro-batch 相同的权重，这只在它们的 token 数相同时才对。否则，短序列里的一个 token 会比长序列里的分量更重。正确的做法是把各 token 的损失加起来，再除以整次更新的 token 总数。transformers 的 `Trainer` 已经替你这样做了。
- en: |-
    **`use_reentrant`.** PyTorch has two kinds of checkpointing, and this argument chooses between them. The older,
    reentrant kind looks only at a layer's *input* to decide whether gradients are needed. Under LoRA the embedding is
    frozen, so the first layer's input needs none:
  zh: |-
    **`use_reentrant`**。PyTorch 有两种梯度检查点，由这个参数来选。较老的可重入（reentrant）版本只看一层的*输入*来判断是否需要梯度。用 LoRA 时嵌入层（embedding）是冻结的，所以第一层的输入不需要梯度：
- en: |-
    That is the source of the error "element 0 of tensors does not require grad". transformers 5 uses the newer kind,
    and also sets `requires_grad` on the embedding's output, which makes the older kind safe. Let's see whether the
    choice matters to memory.
  zh: |-
    报错“element 0 of tensors does not require grad”就是这么来的。transformers 5 用的是较新的版本，还会给嵌入层的输出设置 `requires_grad`，这样老版本也安全了。来看看选哪种对显存有没有影响。
- en: |-
    ## Extra: more advice
  zh: |-
    ## 选读：更多建议
- en: |-
    Three more replies promise speed from a setting that saves memory. A **paged optimizer** (lesson 02) and **offload**
    (lesson 08) move the optimizer's state to the computer's RAM. **8-bit weights** (lesson 04) are frozen weights that
    are rounded to one byte.
  zh: |-
    还有三条回复，把省显存的设置说成能提速。**分页优化器**（paged optimizer，第 02 课）和**卸载**（offload；第 08 课）把优化器状态（optimizer state）挪到主机内存。**8 位权重**（第 04 课）是舍入到一个字节的冻结权重。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>You train with batch size 8 on one GPU and run out of memory. Which settings keep the same result with a quarter of the activations?</summary>
  zh: |-
    <details><summary>单卡上用 batch size 8 训练，OOM 了。怎样设置才能保持结果不变，而激活值只有四分之一？</summary>
- en: |-
    Batch size 2 with accumulation 4. The effective batch is still 8.
  zh: |-
    batch size 设为 2，累积 4 步。等效 batch 仍是 8。
- en: |-
    <details><summary>A model has a vocabulary of 150,000. What do the logits of 4,096 tokens take in the standard loss?</summary>
  zh: |-
    <details><summary>一个模型的词表大小是 150,000。用标准的损失函数，4,096 个 token 的 logits 占多少显存？</summary>
- en: |-
    4,096 × 150,000 × 12 bytes = 7.4 GB, which is 6.9 GiB.
  zh: |-
    4,096 × 150,000 × 12 字节 = 7.4 GB，即 6.9 GiB。
- en: |-
    <details><summary>You switch checkpointing on in your own training loop, and the memory does not change. What do you check?</summary>
  zh: |-
    <details><summary>在自己写的训练循环里开了梯度检查点，显存却没变。该查什么？</summary>
- en: |-
    That the model is in training mode. Call `model.train()`.
  zh: |-
    模型是否处于训练模式。调用 `model.train()`。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [PyTorch: torch.utils.checkpoint](https://pytorch.org/docs/stable/checkpoint.html). How checkpointing runs part of
      the forward pass again during the backward pass.
    - [Wijmans et al. (2025): Cut Cross-Entropy, the authors'
      repository](https://github.com/apple/ml-cross-entropy/blob/18e76ada05706ad9bc672804a35a940a07a21a13/README.md).
      How to compute the loss without storing all the logits.
    - [Accelerate: Gradient accumulation](https://huggingface.co/docs/accelerate/usage_guides/gradient_accumulation).
      How several small batches can do the work of one large batch.
  zh: |-
    - [PyTorch: torch.utils.checkpoint](https://pytorch.org/docs/stable/checkpoint.html)。梯度检查点如何在反向传播期间重跑一部分前向传播（forward pass）。
    - [Wijmans et al. (2025): Cut Cross-Entropy，作者的代码仓库](https://github.com/apple/ml-cross-entropy/blob/18e76ada05706ad9bc672804a35a940a07a21a13/README.md)。如何不存全部 logits 就算出损失。
    - [Accelerate: Gradient accumulation](https://huggingface.co/docs/accelerate/usage_guides/gradient_accumulation)。几个小 batch 如何顶替一个大 batch。
- en: |-
    **Lab:** [write a chunked loss with the same gradients](../labs/07_recompute_lab.ipynb)
  zh: |-
    **实验**：[写一个梯度不变的分块损失](../labs/07_recompute_lab.ipynb)
- en: |-
    **Next:** [08 · What do ZeRO and offload move?](08_zero_and_offload.ipynb)
  zh: |-
    **下一课**：[08 · ZeRO 和卸载挪走了什么？](08_zero_and_offload.ipynb)
