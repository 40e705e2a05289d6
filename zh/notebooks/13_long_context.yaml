format: 1
passages:
- en: |-
    # 13 · How do people train on 100,000 tokens?
  zh: |-
    # 13 · 别人是怎么训练 100,000 个 token 的？
- en: |-
    *About 34 minutes. This is the first lesson of part two. It builds on lessons [06](06_flash_attention.ipynb) and
    [07](07_recompute.ipynb).*
  zh: |-
    *约 34 分钟。这是第二部分的第一课，需要先学[第 06 课](06_flash_attention.ipynb)和[第 07 课](07_recompute.ipynb)。*
- en: |-
    In [**7B will not fit in 40 GB**](../docs/cases/7b-will-not-fit-in-40-gb.md), a LoRA run died at 2,048 tokens. Yet
    other people train the same model on whole books, and the replies name their tools: "use Unsloth", "use LongLoRA",
    "use position interpolation", "use linear attention". We will measure what is inside each of these answers.
  zh: |-
    在[**40 GB 放不下 7B**](../docs/cases/7b-will-not-fit-in-40-gb.md)里，LoRA 训练到 2,048 个 token 就挂了。可别人却能拿整本书训练同一个模型，回帖里还报上了他们的工具：“用 Unsloth”“用 LongLoRA”“用位置插值”“用线性注意力”。我们来测一测，每个答案里到底有什么。
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    We start with the fixes that you know: LoRA, a fused attention kernel, and checkpointing. **Unsloth** is a library
    for fine-tuning that adds three more: a loss that never stores all the logits, fused kernels for the rest of each
    layer, and checkpoints that wait in the computer's RAM. None of them changes the weights, so look at the memory
    *above* the weights, on a very long sequence.
  zh: |-
    起点是你已经学过的办法：LoRA、融合的注意力 kernel 和梯度检查点（gradient checkpointing）。**Unsloth** 是一个微调库，它又加了三样：从不保存全部 logits 的损失函数；每层其余部分的融合 kernel；以及放在主机内存里等候的检查点。它们都不改变权重，所以要看的是在很长的序列上，权重*之外*的那部分显存（GPU memory）。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    **Unsloth's own kernels need a GPU, and we did not run them.** We measure the same three ideas one at a time, in the
    form that transformers and the Liger library give them.
  zh: |-
    **Unsloth 自己的 kernel 需要 GPU，我们没有运行过**。我们测的是同样的三个思路，用的是 transformers 和 Liger 库里的实现，一次加一个。
- en: |-
    A CPU cannot train 7B on 100,000 tokens, so we shrink both. Weights grow with width × width, and activations with
    width × length. If we divide both the width and the length by 64, every component shrinks by the same factor, and
    the picture keeps its proportions. We keep all 32 layers. The weights are random, which does not change the bytes.
    This **narrow model** is so small that the lesson always uses the CPU.
  zh: |-
    CPU 没法用 100,000 个 token 训练 7B，所以两者都要缩小。权重随宽度 × 宽度增长，激活值（activations）随宽度 × 长度增长。把宽度和长度都除以 64，每个部分就按同样的倍数缩小，整体比例不变。32 层全部保留。权重是随机的，这不影响字节数。这个**窄模型**（narrow model）非常小，所以本课始终使用 CPU。
- en: |-
    ### What checkpointing still keeps
  zh: |-
    ### 梯度检查点仍然保留了什么
- en: |-
    Here is that model in plain transformers and peft code. We list the large tensors that its layers save for the
    backward pass.
  zh: |-
    下面用普通的 transformers 和 peft 代码构建这个模型，并列出各层为反向传播（backward pass）保存的大张量。
- en: |-
    That is one input for each of the 32 layers, and one for the last norm. On short sequences we could ignore them. Here
    they take twice as much as the weights.
  zh: |-
    32 层每层一个输入，最后的归一化层还有一个。序列短时可以忽略它们，在这里它们却是权重的两倍。
- en: |-
    But nothing reads a layer's input until the backward pass reaches that layer. So it can wait in the computer's own
    memory, **host RAM**. This is **activation offloading**. (Lesson 08's offload moved the optimizer's state and the
    weights, which do not grow with the length.)
  zh: |-
    不过，在反向传播走到某一层之前，没有谁会读它的输入。所以它可以先放在计算机自己的内存里，即**主机内存**（host RAM）。这就是**激活值卸载**（activation offloading）。（第 08 课的卸载挪的是优化器状态和权重，它们不随长度增长。）
- en: |-
    ### One ingredient at a time
  zh: |-
    ### 一次加一样
- en: |-
    **Liger** is a library of GPU kernels. Its loss works in chunks, like lesson 07's. It also has **fused kernels** for
    the norm, the MLP and **RoPE**, the rotation that gives queries and keys their positions. A fused kernel does several
    operations in one, and so never stores the results between them. Now whole steps, each with one more ingredient.
  zh: |-
    **Liger** 是一个 GPU kernel 库。它的损失函数和第 07 课的一样是分块计算的。它还为归一化层、MLP 和 **RoPE**（给 query 和 key 加上位置信息的旋转）提供了**融合 kernel**。融合 kernel 把几个运算合在一起做，所以从不保存中间结果。现在跑完整的训练步，每次多加一样。
- en: |-
    <details><summary>Note: what stands in for a GPU here</summary>
  zh: |-
    <details><summary>注：这里用什么代替 GPU</summary>
- en: |-
    Liger's kernels need a GPU for a whole step, so here plain PyTorch code takes their place, and makes the same tensors.
    And on a CPU, the device and the host are the same RAM: the offloaded copies are really made, and counted separately.
  zh: |-
    Liger 的 kernel 要有 GPU 才能跑完整的一步，所以这里用普通的 PyTorch 代码代替，产生的张量相同。另外在 CPU 上，设备和主机是同一块内存：卸载（offload）的副本确实生成了，只是分开计数。
- en: |-
    About a quarter is left, and the model learns the same. Liger's loss shrinks the pink spike. The fused kernels shorten
    the teeth, each of which is one layer at work. Offloading removes the slope, which was the layer inputs adding up.
  zh: |-
    大约剩下四分之一，而模型学到的东西不变。Liger 的损失函数压低了粉色的尖峰。融合 kernel 削短了锯齿，每个齿就是正在工作的一层。卸载去掉了斜坡，那是各层输入不断累加的结果。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    Above the weights there are three terms, and each is a count of numbers per token. Each ingredient changes one term.
  zh: |-
    权重之外有三项，每一项都是每个 token 对应多少个数。每加一样，就改变其中一项。
- en: |-
    Term
  zh: |-
    项
- en: |-
    Numbers per token
  zh: |-
    每个 token 的个数
- en: |-
    With its ingredient
  zh: |-
    用上对应的办法之后
- en: |-
    The logits
  zh: |-
    logits
- en: |-
    3 × vocabulary
  zh: |-
    3 × 词表大小
- en: |-
    almost none
  zh: |-
    几乎没有
- en: |-
    One layer, with its gradients
  zh: |-
    一层，连同它的梯度
- en: |-
    9 × width + 6 × MLP width
  zh: |-
    9 × 宽度 + 6 × MLP 宽度
- en: |-
    9 × width + 3 × MLP width
  zh: |-
    9 × 宽度 + 3 × MLP 宽度
- en: |-
    The layer inputs
  zh: |-
    各层的输入
- en: |-
    layers × width
  zh: |-
    层数 × 宽度
- en: |-
    2 × width: the embedding's output, and the input in use
  zh: |-
    2 × 宽度：嵌入层（embedding）的输出，以及正在使用的那个输入
- en: |-
    The logits are gone before any layer runs again, so only the larger of the first two counts.
  zh: |-
    任何一层开始重算之前，logits 就已经释放了，所以前两项只算较大的那个。
- en: |-
    The formula also shows that the order matters. Fused kernels alone would save nothing here, because the logits would
    still be the larger term.
  zh: |-
    公式还说明顺序很重要。在这里只用融合 kernel 什么也省不了，因为 logits 仍是较大的那一项。
- en: |-
    ## The other three replies
  zh: |-
    ## 另外三条回复
- en: |-
    The other replies all change attention itself.
  zh: |-
    另外几条回复，改的都是注意力本身。
- en: |-
    - **LongLoRA** cuts the sequence into four groups, and a token looks only at its own group. In half of the heads the
      groups are shifted, so that information can cross the borders.
    - **Position interpolation** divides every position by a factor before RoPE uses it. A model that was trained on
      4,096 tokens then sees only positions in the range that it knows.
    - **Linear attention** replaces the scores with running sums. There are many kinds, so we test the best case: an
      "attention" that only adds its three inputs. It cannot learn anything useful, but no kind can need less memory.
  zh: |-
    - **LongLoRA** 把序列切成四组，每个 token 只看自己所在的组。在一半的注意力头里，分组是错开的，好让信息能跨过边界。
    - **位置插值**（position interpolation）在 RoPE 使用位置之前，先把每个位置除以一个系数。这样，在 4,096 个 token 上训练过的模型，看到的位置就都在它熟悉的范围内。
    - **线性注意力**（linear attention）用累加和代替注意力分数（attention scores）。它有很多种，所以我们测最理想的情形：一个只把三个输入加起来的“注意力”。它学不到任何有用的东西，但没有哪一种能比它更省显存。
- en: |-
    transformers lets us register an attention function of our own. The folded cell does that for LongLoRA's groups, and
    for the attention that only adds.
  zh: |-
    transformers 允许我们注册自己的注意力函数。折叠的单元格注册了 LongLoRA 的分组，以及那个只做加法的注意力。
- en: |-
    <details><summary>Note: the small square at the top right</summary>
  zh: |-
    <details><summary>注：右上角的小方块</summary>
- en: |-
    The shift moves the first tokens to the end of the last group. Those few tokens can see later ones, so LongLoRA uses
    its groups only for training.
  zh: |-
    错开之后，最前面的 token 被移到了最后一组的末尾。那几个 token 能看到后面的 token，所以 LongLoRA 只在训练时分组。
- en: |-
    We measure the layers' forward and backward passes, on half of the length. Each variant runs twice: with a fused
    attention kernel, and with SDPA's math kernel, which stores the scores as eager attention does.
  zh: |-
    我们用一半的长度，测量各层的前向传播和反向传播。每种变体跑两次：一次用融合的注意力 kernel，一次用 SDPA 的 math kernel，后者像 eager 注意力一样会保存分数。
- en: |-
    Where the scores are stored, smaller groups save a lot, and that is where this advice comes from. But a fused kernel
    stores no scores, so there is almost nothing for them to save. Position interpolation changes the values in RoPE's
    tables, and the size of no tensor.
  zh: |-
    需要保存分数时，分组越小省得越多，这条建议就是这么来的。但融合 kernel 不存分数，所以它们几乎没什么可省。位置插值改变的是 RoPE 表里的数值，不改变任何张量的大小。
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    Here is the case's run, Llama-2-7B on an A100-40GB, with the same ladder.
  zh: |-
    下面是案例里的训练，A100-40GB 上的 Llama-2-7B，同样逐个加上这些办法。
- en: |-
    "Fits" leaves room for CUDA and for the allocator's unused memory, so a solid line ends before it reaches the limit.
  zh: |-
    “Fits”（放得下）要给 CUDA 和分配器（allocator）未用上的显存留出余地，所以实线还没碰到上限就结束了。
- en: |-
    Offloading has two costs. The first is host RAM. Plan for up to twice the number above, because PyTorch rounds each
    block of **pinned** RAM (which a GPU can copy to directly) up to a power of two. The second is time: every input
    crosses the PCIe link twice. At this length that is a small part of the step, because attention's arithmetic still
    grows with the length squared.
  zh: |-
    卸载有两项代价。第一是主机内存。请按上面数字的至多两倍来准备，因为 PyTorch 会把每块**锁页内存**（GPU 可以直接往里复制）向上取整到二的幂。第二是时间：每个输入都要过两次 PCIe。在这个长度下，这只占一步的一小部分，因为注意力的计算量仍随长度平方增长。
- en: |-
    Start from the first preset, and choose Qwen2.5-7B, whose vocabulary is almost five times as large. Which ingredient
    saves most now? And how long a sequence fits with all three?
  zh: |-
    从第一个预设开始，选词表（vocabulary）几乎是五倍大的 Qwen2.5-7B。现在哪一样省得最多？三样都用上，放得下多长的序列？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Qwen2.5-7B starts at 204.2 GiB. Liger's loss saves 143.9 GiB, the fused kernels 11.9 GiB and offloading 17.3 GiB. So
    here the loss matters most. With all three, sequences fit up to 121,792 tokens.
  zh: |-
    Qwen2.5-7B 起初是 204.2 GiB。Liger 的损失函数省 143.9 GiB，融合 kernel 省 11.9 GiB，卸载省 17.3 GiB。所以这里损失函数最重要。三样都用上，最长放得下 121,792 个 token。
- en: |-
    ### Where sequence parallelism begins
  zh: |-
    ### 什么时候该用序列并行
- en: |-
    What is left is one layer's work on *all* the tokens. Checkpointing and offloading cannot make that smaller. Can more
    GPUs? ZeRO-3 divides the weights, but each GPU still runs a whole sequence:
  zh: |-
    剩下的是一层在*全部* token 上的计算。梯度检查点和卸载都没法让它变小。多加 GPU 行吗？ZeRO-3 能分摊权重，但每张 GPU 仍然要跑一整条序列：
- en: |-
    Beyond that you must divide the *sequence*. In **sequence parallelism** (or context parallelism), each of $n$ GPUs
    holds $1/n$ of the tokens. The norms, the MLP and the loss work on each token separately, so they need no change. Only
    attention needs the other tokens. In the Ulysses method, the GPUs exchange their pieces just before it, so that each
    has all the tokens for $1/n$ of the heads. The activations per GPU then fall to about $1/n$. `Setup` does not model
    this, but you will write that exchange in the lab.
  zh: |-
    再往上，就必须切分*序列*了。在**序列并行**（sequence parallelism；也叫上下文并行）中，$n$ 张 GPU 各持有 $1/n$ 的 token。归一化、MLP 和损失都是对每个 token 单独计算的，不用改动。只有注意力需要其他 token。Ulysses 方法让各 GPU 在注意力之前交换数据，使每张卡拿到 $1/n$ 的注意力头的全部 token。于是每张 GPU 的激活值降到约 $1/n$。`Setup` 没有对此建模，不过你会在实验里亲手写出这次交换。
- en: |-
    <details><summary>Note: a tiled MLP</summary>
  zh: |-
    <details><summary>注：分块的 MLP</summary>
- en: |-
    One step remains before you need more GPUs. The MLP can also run on a few tokens at a time, as the loss does. Unsloth
    and axolotl call that a **tiled MLP**. We have not measured it.
  zh: |-
    在不得不加卡之前，还有一招。MLP 也可以像损失那样，每次只算少量 token。Unsloth 和 axolotl 称之为 **tiled MLP**（分块 MLP）。我们没有测过它。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    transformers and TRL
  zh: |-
    transformers 和 TRL
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    axolotl
  zh: |-
    axolotl
- en: |-
    Liger's loss and kernels
  zh: |-
    Liger 的损失函数和 kernel
- en: |-
    `use_liger_kernel=True`. TRL 1.20 keeps its own chunked loss
  zh: |-
    `use_liger_kernel=True`。TRL 1.20 仍使用自己的分块损失
- en: |-
    its `LigerPlugin`, with one switch for each kernel
  zh: |-
    用它的 `LigerPlugin`，每个 kernel 一个开关
- en: |-
    Offloaded inputs
  zh: |-
    卸载各层输入
- en: |-
    `gradient_checkpointing_kwargs={"offload": True}`, from transformers 5.17
  zh: |-
    `gradient_checkpointing_kwargs={"offload": True}`，从 transformers 5.17 起支持
- en: |-
    Sequence parallelism
  zh: |-
    序列并行
- en: |-
    `sp_size` or `cp_size`, in accelerate's `ParallelismConfig`
  zh: |-
    accelerate 的 `ParallelismConfig` 里的 `sp_size` 或 `cp_size`
- en: |-
    In Unsloth, offloading is `use_gradient_checkpointing="unsloth"`. In every trainer it needs checkpointing to be on.
  zh: |-
    在 Unsloth 里，卸载对应 `use_gradient_checkpointing="unsloth"`。不管哪个训练框架，都要先开启梯度检查点。
- en: |-
    <details><summary>Note: TRL's own offloading</summary>
  zh: |-
    <details><summary>注：TRL 自己的卸载</summary>
- en: |-
    TRL also has `activation_offloading=True`, which moves *every* saved tensor and copies while the GPU works, so up to
    five tensors stay on the card a little longer.
  zh: |-
    TRL 还有 `activation_offloading=True`，它会挪走*每一个*保存的张量，并且趁 GPU 计算时复制，所以最多有五个张量会在卡上多留一会儿。
- en: |-
    To see that offloading took effect, run one step with it and one without. The peak should fall by about layers ×
    tokens × width × 2 bytes, and the process's RAM should rise by at least as much.
  zh: |-
    想确认卸载是否生效，就开着和关着各跑一步。峰值应该下降约层数 × token 数 × 宽度 × 2 字节，进程的内存则至少增加这么多。
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. With fused attention and checkpointing, three things still grow with the length: **the logits, one layer's
       activations, and every layer's input**. Liger's loss, fused kernels and offloading each reduce one, and none changes
       what the model learns.
    2. **LongLoRA and linear attention save time**, and almost no memory beside a fused kernel. Position interpolation
       saves neither.
    3. When one layer on the whole sequence does not fit, divide the sequence between GPUs: **sequence parallelism**.
  zh: |-
    1. 用了融合注意力和梯度检查点之后，仍有三样东西随长度增长：**logits、一层的激活值，以及每一层的输入**。Liger 的损失函数、融合 kernel 和卸载各减少其中一样，而且都不改变模型学到的东西。
    2. **LongLoRA 和线性注意力省的是时间**，与融合 kernel 相比几乎不省显存。位置插值两样都不省。
    3. 如果连一层在整条序列上都放不下，就把序列分给多张 GPU：**序列并行**。
- en: |-
    ## Extra: Liger's real loss
  zh: |-
    ## 选读：Liger 真正的损失函数
- en: |-
    Lesson 07's chunked loss runs the head twice. **Liger** is a library of GPU kernels, and its loss needs only one
    pass: it takes a few tokens, makes their logits, and at once overwrites those logits with their gradient. The kernels
    are written in **Triton**, a language for GPU code that also has a slow interpreter for the CPU. So we can run the
    real loss on a few tokens. Where Liger is not installed, the cell shows a recording of the same code.
  zh: |-
    第 07 课的分块损失（chunked loss）要把输出头（head）算两遍。**Liger** 是一个 GPU kernel 库，它的损失函数只需一遍：取少量 token，生成它们的 logits，随即用梯度把这些 logits 覆盖掉。这些 kernel 用 **Triton** 写成，这是一种编写 GPU 代码的语言，还带有一个能在 CPU 上运行的慢速解释器。所以我们可以在少量 token 上运行真正的损失函数。没装 Liger 时，单元格显示的是同一段代码的运行记录。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>A model has 64 layers of width 5,120, in bf16. How much host RAM do the offloaded inputs of 65,536 tokens need?</summary>
  zh: |-
    <details><summary>一个 bf16 模型有 64 层，宽度 5,120。卸载 65,536 个 token 的各层输入，需要多少主机内存？</summary>
- en: |-
    64 × 5,120 × 65,536 × 2 bytes = 40 GiB, for each GPU in the machine.
  zh: |-
    64 × 5,120 × 65,536 × 2 字节 = 40 GiB，机器里每张 GPU 都要这么多。
- en: |-
    <details><summary>Full fine-tuning of a 7B model runs out of memory at 512 tokens. Will offloading the activations help?</summary>
  zh: |-
    <details><summary>7B 模型的全量微调在 512 个 token 时就 OOM 了。卸载激活值有用吗？</summary>
- en: |-
    No. The layer inputs take 32 × 4,096 × 512 × 2 bytes, which is 128 MiB. The weights, their gradients and the
    optimizer's state fill the card.
  zh: |-
    没用。各层输入只占 32 × 4,096 × 512 × 2 字节，即 128 MiB。占满显卡的是权重、它们的梯度和优化器状态（optimizer state）。
- en: |-
    <details><summary>A run on 100,000 tokens fits, but each step takes over a minute. Is the offloading to blame?</summary>
  zh: |-
    <details><summary>100,000 个 token 的训练放得下了，但每步要一分多钟。该怪卸载吗？</summary>
- en: |-
    Very little. Most of the work is attention, whose FLOPs grow with the length squared even in a fused kernel.
  zh: |-
    基本不怪它。大部分计算在注意力上，即使用融合 kernel，它的 FLOPs 也随长度平方增长。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Liger Kernel: the authors'
      repository](https://github.com/linkedin/Liger-Kernel/blob/0097d1519171a55b5462285e0c0b7e876a725a64/README.md). What
      each kernel fuses, and how the loss works in chunks.
    - [Chen et al. (2023): LongLoRA, the authors'
      repository](https://github.com/dvlab-research/LongLoRA/blob/06af9af205eb101ca21ed23e06cb0283fecaa3ac/README.md).
      Shifted groups, and a 7B model that was fine-tuned on 100,000 tokens with them.
    - [Transformers: Ulysses sequence parallelism](https://huggingface.co/docs/transformers/en/deepspeed_alst). How GPUs
      exchange tokens for heads around attention.
  zh: |-
    - [Liger Kernel：作者的代码仓库](https://github.com/linkedin/Liger-Kernel/blob/0097d1519171a55b5462285e0c0b7e876a725a64/README.md)。每个 kernel 融合了什么，损失函数如何分块计算。
    - [Chen et al. (2023): LongLoRA，作者的代码仓库](https://github.com/dvlab-research/LongLoRA/blob/06af9af205eb101ca21ed23e06cb0283fecaa3ac/README.md)。错开的分组，以及用这种方法在 100,000 个 token 上微调的 7B 模型。
    - [Transformers: Ulysses sequence parallelism](https://huggingface.co/docs/transformers/en/deepspeed_alst)。各 GPU 如何在注意力前后，在按 token 切分和按头切分之间转换。
- en: |-
    **Lab:** [write checkpointing that offloads](../labs/13_long_context_lab.ipynb)
  zh: |-
    **实验**：[写一个带卸载的梯度检查点](../labs/13_long_context_lab.ipynb)
- en: |-
    **Next:** [14 · Is a 30B mixture of experts a 3B model?](14_mixtures_of_experts.ipynb)
  zh: |-
    **下一课**：[14 · 30B 的混合专家模型算 3B 模型吗？](14_mixtures_of_experts.ipynb)
