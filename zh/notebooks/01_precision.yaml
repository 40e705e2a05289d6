format: 1
passages:
- en: |-
    # 01 · What does precision buy?
  zh: |-
    # 01 · 降低精度能换来什么？
- en: |-
    *About 26 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 15 minutes.*
  zh: |-
    *约 26 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 15 分钟。*
- en: |-
    The case: [**7B will not fit in 40 GB**](../docs/cases/7b-will-not-fit-in-40-gb.md). The run uses LoRA and
    checkpointing, and has "mixed precision" switched on. So its author expects 2 bytes per weight, and 14 GB for the
    model. Did the setting do that?
  zh: |-
    案例：[**40 GB 放不下 7B**](../docs/cases/7b-will-not-fit-in-40-gb.md)。那次训练用了 LoRA 和梯度检查点（gradient checkpointing），还打开了“混合精度”。于是作者以为每个权重占 2 字节，模型占 14 GB。这项设置真有这个效果吗？
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    A tensor's **dtype** (data type) sets how many bytes each of its numbers takes: 4 in fp32, and 2 in either of the
    16-bit types, **bf16** and **fp16**.
  zh: |-
    张量的 **dtype**（数据类型）决定每个数占几个字节：fp32 占 4 字节，**bf16** 和 **fp16** 这两种 16 位类型都占 2 字节。
- en: |-
    **Mixed precision** is what you get from `bf16=True` or `fp16=True` in transformers' `Trainer`. PyTorch calls it
    **autocast**. Take a LoRA step on a model loaded in fp32, and call its peak 100%.
  zh: |-
    在 transformers 的 `Trainer` 里设置 `bf16=True` 或 `fp16=True`，得到的就是**混合精度**（mixed precision），PyTorch 称之为 **autocast**。在以 fp32 加载的模型上跑一步 LoRA，把它的峰值（peak）记为 100%。
- en: |-
    ## ★ Measure
  zh: |-
    ## ★ 测一测
- en: |-
    First, in plain code: what does autocast change?
  zh: |-
    先用最普通的代码看看：autocast 改变了什么？
- en: |-
    The results are 16-bit. The weights have not changed at all. To multiply in 16 bits, autocast makes a 16-bit *copy*
    of each weight as it goes, and in training the backward pass needs those copies too.
  zh: |-
    计算结果是 16 位的，权重却一点没变。为了用 16 位做乘法，autocast 会边算边给每个权重做一份 16 位的*副本*，而训练时反向传播（backward pass）也要用到这些副本。
- en: |-
    What sets the weights' dtype is a different argument, the `dtype` that you give to `from_pretrained`:
  zh: |-
    真正决定权重 dtype 的是另一个参数，也就是传给 `from_pretrained` 的 `dtype`：
- en: |-
    Two independent settings make four combinations. Let's measure them all, on
    [lesson 00](00_where_memory_goes.ipynb)'s **scale model**, which has the proportions of a 7B or 8B model.
  zh: |-
    两项设置互相独立，共有四种组合。我们在[第 00 课](00_where_memory_goes.ipynb)的**缩比模型**（scale model）上全部测一遍，它的比例与 7B 或 8B 模型相同。
- en: |-
    Mixed precision alone takes *more* memory. The grey component is autocast's copies of the weights.
  zh: |-
    只开混合精度，显存（GPU memory）反而*更多*。灰色部分就是 autocast 给权重做的副本。
- en: |-
    In the third bar the activations hardly shrink. That is because peft, the library that adds LoRA, keeps adapters in
    fp32. Each adapter saves an fp32 copy of its input, unless autocast is on. So use both settings, as in the last bar.
  zh: |-
    第三根柱子里，激活值几乎没变小。这是因为提供 LoRA 的 peft 库把适配器（adapter）保持在 fp32。除非开着 autocast，每个适配器都会保存一份 fp32 的输入副本。所以两项设置都要用，就像最后一根柱子那样。
- en: |-
    The logits, in pink, are the same in all four bars. transformers computes the loss in fp32 whatever you choose.
    Lesson 07 has the fix for those.
  zh: |-
    粉色的 logits 在四根柱子里一样大。不管你怎么选，transformers 都用 fp32 计算损失。第 07 课有对付它的办法。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    Here is lesson 00's formula with a width, in bytes, for each kind of tensor. Two kinds stay at 4 bytes even in a
    16-bit model. A layer's two **norms**, which rescale its numbers, work in fp32 for accuracy. The other kind is the
    adapters' inputs.
  zh: |-
    下面还是第 00 课的公式，只是给每类张量标上了字节宽度。即使在 16 位模型里，也有两类张量仍占 4 字节。一是每层的两个**归一化层**（norm），它们负责重新缩放数值，为保证精度用 fp32 计算。二是适配器的输入。
- en: |-
    A layer keeps, for each token
  zh: |-
    每层为每个 token 保留
- en: |-
    Numbers
  zh: |-
    个数
- en: |-
    Bytes each
  zh: |-
    每个的字节数
- en: |-
    The norms' inputs
  zh: |-
    归一化层的输入
- en: |-
    2 × hidden
  zh: |-
    2 × hidden
- en: |-
    The results of its matrix products
  zh: |-
    各个矩阵乘法的结果
- en: |-
    2 × hidden + 3 × MLP
  zh: |-
    2 × hidden + 3 × MLP
- en: |-
    2, unless all is fp32
  zh: |-
    2，除非全是 fp32
- en: |-
    The keys and the values
  zh: |-
    键和值
- en: |-
    2 × 192, or 2 × hidden where a GPU needs copies (lesson 06)
  zh: |-
    2 × 192；GPU 需要副本时为 2 × hidden（第 06 课）
- en: |-
    The adapters' inputs, when all is fp32 and they can share
  zh: |-
    适配器的输入（全是 fp32 时可以共用）
- en: |-
    2 × hidden + MLP
  zh: |-
    2 × hidden + MLP
- en: |-
    The adapters' inputs otherwise, a copy each
  zh: |-
    适配器的输入（其他情况下各存一份）
- en: |-
    6 × hidden + MLP
  zh: |-
    6 × hidden + MLP
- en: |-
    2 with autocast, 4 without
  zh: |-
    开 autocast 为 2，不开为 4
- en: |-
    The copies are a fixed cost, and the narrower activations are a saving on every token. So with enough tokens
    autocast should save memory. Measuring that in 16 bits would take a CPU many minutes, so we use the third
    instrument.
  zh: |-
    权重副本是固定开销，而激活值（activations）变窄是每个 token 都能省。所以只要 token 足够多，autocast 应该能省显存。用 16 位实测这一点，CPU 得跑好多分钟，所以我们请出第三件工具。
- en: |-
    `dry_run` runs the same training code on tensors that have shapes but no data. Nothing is computed and nothing is
    stored, but every byte is counted. First a check that it agrees with a measurement, then a step with 32 times the
    tokens.
  zh: |-
    `dry_run` 即空跑（dry run），它运行同样的训练代码，只是张量只有形状、没有数据。什么都不算，什么都不存，但每个字节都记了账。先确认它与实测一致，再跑一个 token 数是原来 32 倍的训练步。
- en: |-
    The formula (the triangles) holds here too. Autocast reduces the activations by about a third. Loading in 16 bits
    without it reduces them much less, because of those fp32 adapter inputs.
  zh: |-
    公式（三角形）在这里同样成立。autocast 让激活值减少约三分之一。以 16 位加载但不开 autocast，减得就少多了，原因正是那些 fp32 的适配器输入。
- en: |-
    ### The price: what 16 bits cannot hold
  zh: |-
    ### 代价：16 位装不下什么
- en: |-
    If 16 bits are half the size, why keep anything in 32? A floating-point number spends some bits on its **range** and
    the rest on its **precision**. The two 16-bit types split them differently.
  zh: |-
    既然 16 位只有一半大，为什么还要留着 32 位？浮点数用一部分位表示**范围**（range），其余的位表示**精度**（precision）。两种 16 位类型的分法不同。
- en: |-
    **fp16 runs out of range.** A large activation **overflows** to infinity, and the loss turns into `nan`. A small
    gradient rounds to zero. That is why `fp16=True` brings a **gradient scaler**, which multiplies the loss by a large
    number before the backward pass and divides the gradients afterwards. The scaler refuses to train weights that are
    themselves fp16.
  zh: |-
    **fp16 缺的是范围**。大的激活值会**溢出**（overflow）成无穷大，损失随之变成 `nan`；小的梯度则会被舍入成零。所以 `fp16=True` 会带上一个**梯度缩放器**（gradient scaler）：反向传播前把损失乘以一个大数，之后再把梯度除回来。如果权重本身就是 fp16，缩放器会拒绝训练。
- en: |-
    **bf16 runs out of precision.** It has fp32's range, but fewer than three decimal digits. Adam moves each weight by
    about the **learning rate** in a step, typically 0.00001 in full fine-tuning. Let's make that update to one of the
    model's real matrices, and count the weights that move.
  zh: |-
    **bf16 缺的是精度**。它的范围和 fp32 一样，但十进制有效数字不到三位。Adam 每一步把权重移动大约一个**学习率**（learning rate）那么多，全量微调（full fine-tuning）时通常是 0.00001。我们对模型里一个真实的矩阵做这样一次更新，数数有多少权重真的动了。
- en: |-
    In bf16 nearly all of that update is rounded away, and nothing warns you. So the rule is: **frozen weights can be
    16-bit; weights that train need an fp32 copy.** That is the reason for peft's fp32 adapters, and the reason that
    mixed precision leaves the weights alone. (DeepSpeed has another scheme, which lesson 08 shows.)
  zh: |-
    在 bf16 下，这次更新几乎全被舍入掉了，而且没有任何警告。所以规则是：**冻结的权重可以用 16 位；要训练的权重需要一份 fp32**。peft 的适配器用 fp32，混合精度不去动权重，都是这个道理。（DeepSpeed 用的是另一种方案，见第 08 课。）
- en: |-
    ## ★ Scale up
  zh: |-
    ## ★ 放大到真实规模
- en: |-
    Here is the case, as its author imagined it and as it may have been. Before version 5, transformers loaded every
    model in fp32 unless told otherwise. (From here on we give this run adapters on only two matrices per layer, which
    was the usual choice, so it is smaller than in lesson 00.)
  zh: |-
    回到案例，看看作者想象中的样子，以及实际可能的样子。在第 5 版之前，除非另行指定，transformers 一律以 fp32 加载模型。（从这里起，我们按当时的惯例，每层只给两个矩阵加适配器，所以占用比第 00 课里小。）
- en: |-
    Loading in fp32 by mistake doubles the run's memory. It still fits at 2,048 tokens, so this alone does not explain
    the case. (The grey is gone. With checkpointing, autocast's copies exist for one layer at a time.)
  zh: |-
    误用 fp32 加载，显存会翻倍。但在 2,048 个 token 时仍然放得下，所以光凭这一点还解释不了这个案例。（灰色不见了。开了梯度检查点，autocast 的副本同一时刻只存在一层的。）
- en: |-
    In full fine-tuning, mixed precision leaves the 16 bytes per parameter as they were. Only the last bar halves them,
    and that has a cost: bf16 rounds most small updates away.
  zh: |-
    全量微调时，混合精度并不改变每个参数 16 字节的开销。只有最后一根柱子把它减半了，但这有代价：bf16 会把大多数小的更新舍入掉。
- en: |-
    Try the first preset on an RTX 4090, and then load it in fp32. Then switch checkpointing off and see what autocast
    does.
  zh: |-
    在 RTX 4090 上试试第一个预设，再改成以 fp32 加载。然后关掉梯度检查点，看看 autocast 有什么影响。
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Loaded in bf16, the run takes 13.9 GiB and fits an RTX 4090. Loaded in fp32, it takes 27.2 GiB and does not. Without
    checkpointing, that fp32 run takes 47.2 GiB with autocast and 41.0 GiB without it. Autocast makes the activations
    smaller, but its 16-bit copies of the weights (grey) cost more than that saves.
  zh: |-
    以 bf16 加载要 13.9 GiB，RTX 4090 放得下；以 fp32 加载要 27.2 GiB，放不下。关掉梯度检查点后，这个 fp32 训练开 autocast 要 47.2 GiB，不开要 41.0 GiB。autocast 让激活值变小了，但它的 16 位权重副本（灰色）比省下的还多。
- en: |-
    ## ★ Check the advice
  zh: |-
    ## ★ 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    The weights' dtype
  zh: |-
    权重的 dtype
- en: |-
    Autocast
  zh: |-
    autocast
- en: |-
    transformers
  zh: |-
    transformers
- en: |-
    `from_pretrained(..., dtype=torch.bfloat16)`. The default is the file's own dtype from version 5, and fp32 before
  zh: |-
    `from_pretrained(..., dtype=torch.bfloat16)`。从第 5 版起默认沿用文件自身的 dtype，此前默认是 fp32
- en: |-
    `bf16=True` or `fp16=True`
  zh: |-
    `bf16=True` 或 `fp16=True`
- en: |-
    TRL 1.20
  zh: |-
    TRL 1.20
- en: |-
    Given a model's *name*, it loads **fp32**. Pass `model_init_kwargs={"dtype": "bfloat16"}`
  zh: |-
    如果传入的是模型*名称*，会以 **fp32** 加载。请传 `model_init_kwargs={"dtype": "bfloat16"}`
- en: |-
    `bf16` is on unless you set `fp16`
  zh: |-
    默认开启 `bf16`，除非设置了 `fp16`
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    Frozen weights load in 16 bits. Trained ones become fp32 unless `pure_bf16: true`
  zh: |-
    冻结的权重以 16 位加载。要训练的权重会转成 fp32，除非设置 `pure_bf16: true`
- en: |-
    `bf16: true` or `fp16: true`
  zh: |-
    `bf16: true` 或 `fp16: true`
- en: |-
    Do not trust the flags; ask the model. Under LoRA you want to see a large 16-bit group and a small fp32 one.
  zh: |-
    别轻信配置项，直接问模型。用 LoRA 时，你应该看到一大组 16 位参数和一小组 fp32 参数。
- en: |-
    Without that last argument, PyTorch says yes even on a T4, which can only imitate bf16, slowly.
  zh: |-
    不加最后那个参数，PyTorch 在 T4 上也会回答“支持”，可这张卡只能模拟 bf16，而且很慢。
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. There are **two settings**. The dtype that you load in sets the size of the weights. Autocast sets the type of
       the arithmetic, reduces activations, and can add a copy of the weights.
    2. **Load frozen weights in 16 bits**, and keep what trains in fp32. Use bf16 if your card has it, otherwise fp16.
    3. The logits and some activations stay fp32, so no choice of precision halves everything.
  zh: |-
    1. 这里有**两项设置**。加载时的 dtype 决定权重的大小。autocast 决定运算的类型，能减少激活值，也可能多出一份权重副本。
    2. **冻结的权重以 16 位加载**，要训练的保持 fp32。显卡支持就用 bf16，否则用 fp16。
    3. logits 和一部分激活值始终是 fp32，所以不管选哪种精度，都不可能让所有东西减半。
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
    <details><summary>A 7B model is loaded in fp32 and trained with LoRA and <code>bf16=True</code>. What do its frozen weights take?</summary>
  zh: |-
    <details><summary>一个 7B 模型以 fp32 加载，用 LoRA 和 <code>bf16=True</code> 训练。冻结的权重占多少显存？</summary>
- en: |-
    7 billion × 4 bytes = 28 GB, which is 26 GiB. Autocast does not change the weights.
  zh: |-
    70 亿 × 4 字节 = 28 GB，即 26 GiB。autocast 不改变权重。
- en: |-
    <details><summary>The loss becomes <code>nan</code> in fp16, but not in bf16. Why?</summary>
  zh: |-
    <details><summary>损失在 fp16 下变成 <code>nan</code>，在 bf16 下却不会。为什么？</summary>
- en: |-
    A value was larger than 65,504, the largest fp16 number. bf16 has the same range as fp32.
  zh: |-
    有个值超过了 fp16 的最大值 65,504。而 bf16 的范围和 fp32 相同。
- en: |-
    <details><summary>Why does peft keep the adapters in fp32, even in a 16-bit model?</summary>
  zh: |-
    <details><summary>为什么即使模型是 16 位的，peft 也要把适配器保持在 fp32？</summary>
- en: |-
    An update is very small beside a weight. In 16 bits most updates would be rounded away.
  zh: |-
    和权重相比，一次更新非常小。用 16 位的话，大多数更新都会被舍入掉。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Transformers: Mixed precision training](https://huggingface.co/docs/transformers/en/mixed_precision_training).
      Why mixed precision computes in 16 bits but keeps 32-bit weights.
    - [PyTorch: torch.amp](https://pytorch.org/docs/stable/amp). How autocast chooses 16 or 32 bits for each operation.
    - [NVIDIA Transformer Engine: Introduction to low precision
      training](https://nvidia.github.io/TransformerEngine/features/low_precision_training/introduction/introduction.html).
      How fp32, bf16 and fp16 use their bits, and why fp16 needs loss scaling.
  zh: |-
    - [Transformers: Mixed precision training](https://huggingface.co/docs/transformers/en/mixed_precision_training)。混合精度为什么用 16 位计算，却保留 32 位的权重。
    - [PyTorch: torch.amp](https://pytorch.org/docs/stable/amp)。autocast 如何为每个运算选择 16 位或 32 位。
    - [NVIDIA Transformer Engine: Introduction to low precision training](https://nvidia.github.io/TransformerEngine/features/low_precision_training/introduction/introduction.html)。fp32、bf16 和 fp16 如何分配各自的位，以及 fp16 为什么需要损失缩放。
- en: |-
    **Lab:** [find the silent fp32 in a script](../labs/01_precision_lab.ipynb)
  zh: |-
    **实验**：[揪出脚本里悄悄混进来的 fp32](../labs/01_precision_lab.ipynb)
- en: |-
    **Next:** [02 · What does the optimizer cost?](02_optimizers.ipynb)
  zh: |-
    **下一课**：[02 · 优化器要占多少显存？](02_optimizers.ipynb)
- en: |-
    On the ★ path, skip to [03 · Does LoRA rank matter?](03_lora_rank.ipynb)
  zh: |-
    走 ★ 路线的话，直接跳到 [03 · LoRA 的秩重要吗？](03_lora_rank.ipynb)
