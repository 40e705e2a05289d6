format: 1
passages:
- en: |-
    # 08 · What do ZeRO and offload move?
  zh: |-
    # 08 · ZeRO 和卸载挪走了什么？
- en: |-
    *About 27 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 19 minutes.*
  zh: |-
    *约 27 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 19 分钟。*
- en: |-
    The case: [**32B on one card**](../docs/cases/32b-on-one-card.md). Its recipe for LoRA on one 80 GB card ends with
    "ZeRO-3, with the optimizer offloaded". Many people copy that line. We will see what it does, and find a run that
    needs it.
  zh: |-
    案例：[**单卡跑 32B**](../docs/cases/32b-on-one-card.md)。它给出了在一张 80 GB 的卡上做 LoRA 的方案，最后一句是“ZeRO-3，并卸载优化器”。很多人照抄这一句。我们来看看它到底做了什么，再找一个真正需要它的训练。
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    Training on several GPUs runs one process for each, called a **rank** (nothing to do with LoRA's). Unless you ask
    for more, you get **DDP** (distributed data parallel). We will train every weight of
    [lesson 00](00_where_memory_goes.ipynb)'s **scale model**, on one device and on three.
  zh: |-
    多卡训练时每张 GPU 对应一个进程，称为一个 **rank**（与 LoRA 的秩只是英文同名）。如果不另做设置，得到的就是 **DDP**（distributed data parallel，分布式数据并行）。我们将训练[第 00 课](00_where_memory_goes.ipynb)**缩比模型**（scale model）的全部权重，先用一个设备，再用三个。
- en: |-
    ## ★ Measure
  zh: |-
    ## ★ 测一测
- en: |-
    In DDP each rank holds the whole model, and reads different samples. The ranks average their gradients, and all make
    the same update. That is wasteful. **ZeRO**, from the DeepSpeed library, gives each rank only one piece, a **shard**.
    It has three **stages**.
  zh: |-
    在 DDP 里，每个 rank 都保存整个模型，各读不同的样本。各 rank 对梯度取平均，然后做完全相同的更新。这很浪费。DeepSpeed 库的 **ZeRO** 只给每个 rank 一块，称为一个**分片**（shard）。它分三个**阶段**（stage）。
- en: |-
    This is not lesson 01's mixed precision, which keeps the weights in fp32. DeepSpeed casts them to 16 bits, and keeps
    an fp32 copy in the optimizer, the **master weights**. Both schemes take 16 bytes per parameter.
  zh: |-
    这不是第 01 课的混合精度，那种方案的权重保持在 fp32。DeepSpeed 把权重转成 16 位，并在优化器里保留一份 fp32 副本，即**主权重**（master weights）。两种方案都是每个参数 16 字节。
- en: |-
    The next cell starts three real ranks. It trains in fp32, so that DDP and ZeRO differ only in their shards. On Windows
    and macOS you get recordings.
  zh: |-
    下一个单元格会启动三个真实的 rank。它用 fp32 训练，这样 DDP 和 ZeRO 的区别就只在分片上。在 Windows 和 macOS 上，你看到的是运行记录。
- en: |-
    DDP gives speed, but no room. It even adds a copy of the gradients, to send them (grey). ZeRO then divides the
    optimizer's state, the gradients and the weights. It never divides the activations.
  zh: |-
    DDP 带来的是速度，不是空间。为了发送梯度，它还多存了一份梯度（灰色）。ZeRO 则依次分摊优化器状态、梯度和权重。它从不分摊激活值（activations）。
- en: |-
    <details><summary>Note: why do the bars differ a little from the diagram?</summary>
  zh: |-
    <details><summary>注：为什么柱状图和示意图略有不同？</summary>
- en: |-
    Stages 1 and 2 keep master weights even in fp32. Stage 3 updates its fp32 shard directly. And for a
    moment, DeepSpeed holds a second copy of some gradients.
  zh: |-
    即使在 fp32 下，阶段 1 和 2 也保留主权重。阶段 3 直接更新自己的 fp32 分片。另外，DeepSpeed 会短暂地多存一份部分梯度。
- en: |-
    ### ★ The price: traffic
  zh: |-
    ### ★ 代价：通信量
- en: |-
    What a rank does not hold must be sent to it. ZeRO needs two kinds of exchange, and in each a rank sends about one
    copy of the model:
  zh: |-
    rank 手里没有的东西，就得由别人发给它。ZeRO 需要两种交换，每做一种，一个 rank 大约要发送一份模型那么多的数据：
- en: |-
    - A **reduce-scatter** gives each rank the mean gradient for its own shard.
    - An **all-gather** gives each rank everyone's shards.
  zh: |-
    - **reduce-scatter** 让每个 rank 得到自己那个分片的平均梯度。
    - **all-gather** 让每个 rank 得到所有人的分片。
- en: |-
    DDP does both with the gradients, which together is an **all-reduce**: 2 copies. Stages 1 and 2 reduce-scatter the
    gradients and all-gather the new weights: also 2 copies. Stage 3 must gather the weights for the backward pass too:
    3 copies. So **stages 1 and 2 send what DDP sends, and stage 3 half as much again.**
  zh: |-
    DDP 对梯度两样都做，合起来叫 **all-reduce**，共 2 份。阶段 1 和 2 对梯度做 reduce-scatter，对新权重做 all-gather，也是 2 份。阶段 3 还必须为反向传播再收集一次权重，共 3 份。所以**阶段 1 和 2 发送的与 DDP 一样多，阶段 3 要多一半**。
- en: |-
    LoRA is the exception. DDP sends only the adapters' gradients, but stage 3 gathers the frozen weights too.
  zh: |-
    LoRA 是例外。DDP 只发送适配器的梯度，而阶段 3 连冻结的权重也要收集。
- en: |-
    <details><summary>Note: DeepSpeed's stages 1 and 2 send more than they must</summary>
  zh: |-
    <details><summary>注：DeepSpeed 的阶段 1 和 2 发送的比必需的多</summary>
- en: |-
    By default, DeepSpeed 0.20 all-reduces the gradients where a reduce-scatter would do. So it sends 3 copies in every
    stage. The last "Extra" below measures that. With accumulation, stages 2 and 3 also send for every micro-batch,
    where DDP and stage 1 send once for each update.
  zh: |-
    默认情况下，DeepSpeed 0.20 在只需 reduce-scatter 的地方对梯度做了 all-reduce。所以它在每个阶段都发送 3 份。下面最后一节“选读”实测了这一点。有梯度累积时，阶段 2 和 3 每个 micro-batch 都要发送，而 DDP 和阶段 1 每次更新只发送一次。
- en: |-
    ### ★ Offload
  zh: |-
    ### ★ 卸载
- en: |-
    With one GPU there is no other rank to hold a shard. But the computer, the **host**, has RAM of its own. **Offload**
    keeps the optimizer there. The data crosses **PCIe**, the slot that the card sits in.
  zh: |-
    只有一张 GPU 时，没有别的 rank 来保存分片。但计算机本身，也就是**主机**（host），有自己的内存。**卸载**（offload）就是把优化器放在那里。数据要经过 **PCIe**，即显卡所在的插槽。
- en: |-
    Here is an offloaded Adam, complete. Only the 16-bit weights stay on the device.
  zh: |-
    下面就是一个卸载版 Adam 的全部内容。留在设备上的只有 16 位的权重。
- en: |-
    DeepSpeed does that for you when its config has `offload_optimizer`. With `offload_param`, stage 3 moves the weights
    too. Here is the config that our ranks get, now in bf16.
  zh: |-
    配置里有 `offload_optimizer` 时，DeepSpeed 会替你做这件事。再加上 `offload_param`，阶段 3 会把权重也挪走。下面是我们的 rank 拿到的配置，这次用 bf16。
- en: |-
    Optimizer offload leaves little but the weights on the device. Parameter offload removes those too.
  zh: |-
    卸载优化器之后，设备上几乎只剩权重。参数卸载连权重也挪走了。
- en: |-
    <details><summary>Note: what is a "device" on a CPU?</summary>
  zh: |-
    <details><summary>注：在 CPU 上，“设备”指什么？</summary>
- en: |-
    On CPU ranks every buffer is in the same RAM. The bytes are measured, and we read "device" or "host" from the role
    that DeepSpeed gives each buffer. The copies between the two are really made. The config's last two lines let
    DeepSpeed use PyTorch's AdamW. Its own is faster on a CPU, but needs a compiler.
  zh: |-
    rank 跑在 CPU 上时，所有缓冲区都在同一块内存里。字节数是实测的，至于算“设备”还是“主机”，我们按 DeepSpeed 给每个缓冲区安排的角色来判断。两者之间的复制是真的做了。配置的最后两行让 DeepSpeed 使用 PyTorch 的 AdamW。它自带的那个在 CPU 上更快，但需要编译器。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    Count the bytes for each parameter in a rank's shard.
  zh: |-
    对一个 rank 的分片，数一数每个参数占多少字节。
- en: |-
    Bytes per parameter
  zh: |-
    每个参数的字节数
- en: |-
    Optimizer offload
  zh: |-
    卸载优化器
- en: |-
    Parameter offload too
  zh: |-
    连参数也卸载
- en: |-
    On the host: our Adam's 16, and a 16-bit buffer
  zh: |-
    主机上：我们的 Adam 的 16 字节，加一个 16 位缓冲区
- en: |-
    On the host: the 16-bit weights
  zh: |-
    主机上：16 位的权重
- en: |-
    Crossing: the fp32 gradient
  zh: |-
    传输：fp32 的梯度
- en: |-
    Crossing: the weights
  zh: |-
    传输：权重
- en: |-
    2, after the update
  zh: |-
    2，在更新之后
- en: |-
    4, for the two passes
  zh: |-
    4，供两次传播使用
- en: |-
    Crossing: stage 3's 16-bit gradient, there and back
  zh: |-
    传输：阶段 3 的 16 位梯度，一去一回
- en: |-
    The ranks of one computer share its RAM, so it needs that much for each of them. More GPUs do not lower the total.
  zh: |-
    同一台计算机上的各个 rank 共用它的内存，所以每个 rank 都要这么多。GPU 再多，总量也不会减少。
- en: |-
    The time over PCIe is the bytes that cross, divided by the link's rate. Here it is for a 7B model on one A100:
  zh: |-
    花在 PCIe 上的时间，等于传输的字节数除以链路的速率。下面是一张 A100 上的 7B 模型：
- en: |-
    That is only a part of the price. The CPU must also make the update, and its memory is far slower than a GPU's.
  zh: |-
    这只是代价的一部分。CPU 还得做更新，而它的内存比 GPU 的显存慢得多。
- en: |-
    ## ★ Scale up
  zh: |-
    ## ★ 放大到真实规模
- en: |-
    Here is a run that offload decides: full fine-tuning of a 7B model, on one card with 40 GB.
  zh: |-
    下面这次训练，成败全看卸载：在一张 40 GB 的卡上全量微调一个 7B 模型。
- en: |-
    It fits, if the computer has the RAM. Most of the added time is the CPU's update. We assume that CPU's speed, and
    have not timed offload on a GPU.
  zh: |-
    只要计算机的内存够，就放得下。多出来的时间大部分花在 CPU 的更新上。这个 CPU 的速度是我们假定的，我们没有在 GPU 上给卸载计过时。
- en: |-
    <details><summary>Note: why 138 GiB?</summary>
  zh: |-
    <details><summary>注：为什么是 138 GiB？</summary>
- en: |-
    That is 22 bytes per parameter, and not 16, because the update also makes copies of the gradients. Without DeepSpeed
    this run takes 100 GiB, which does not fit either.
  zh: |-
    这相当于每个参数 22 字节，而不是 16 字节，因为更新时还要复制梯度。不用 DeepSpeed 时，这次训练要 100 GiB，同样放不下。
- en: |-
    Now the case's recipe, which uses the same setting with LoRA.
  zh: |-
    现在看案例里的方案，它把同一项设置用在了 LoRA 上。
- en: |-
    LoRA has almost no optimizer state to move. The recipe fits because the frozen weights fit.
  zh: |-
    LoRA 几乎没有优化器状态可挪。那个方案放得下，是因为冻结的权重本来就放得下。
- en: |-
    ### Your turn
  zh: |-
    ### 轮到你了
- en: |-
    Start from "ZeRO-2, optimizer offloaded", and raise the batch size to 8. How much more crosses, and what happens to
    the tokens per second? Then choose "ZeRO-2" again. How many of these cards does it need without offload?
  zh: |-
    从“ZeRO-2, optimizer offloaded”开始，把 batch size 调到 8。传输量多了多少？每秒的 token 数有什么变化？然后重新选“ZeRO-2”。不用卸载的话，需要几张这样的卡？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    The same 37.7 GiB cross, because the update comes once per step. So the speed rises from 188 to 1,068 tokens per
    second: with offload, use the largest batch that fits. Without offload, ZeRO-2 needs 6 cards.
  zh: |-
    传输量仍是 37.7 GiB，因为每一步只更新一次。于是速度从每秒 188 个 token 升到 1,068 个：用卸载时，请用放得下的最大 batch。不用卸载，ZeRO-2 需要 6 张卡。
- en: |-
    ## ★ Check the advice
  zh: |-
    ## ★ 检验论坛建议
- en: |-
    Two more cases meet here. [**Out of memory at 50%**](../docs/cases/out-of-memory-at-50-percent.md) runs on two 32 GB
    cards. [**Ten hours per epoch**](../docs/cases/ten-hours-per-epoch.md) adds ZeRO-2 to LoRA on one card.
  zh: |-
    这里还涉及两个案例。[**跑到 50% 时 OOM**](../docs/cases/out-of-memory-at-50-percent.md)用的是两张 32 GB 的卡。[**一个 epoch 十小时**](../docs/cases/ten-hours-per-epoch.md)给单卡的 LoRA 加上了 ZeRO-2。
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    Save the config as `ds.json`. This one has both offloads; delete the lines that you do not need.
  zh: |-
    把配置保存为 `ds.json`。下面这份两种卸载都有，不需要的行删掉即可。
- en: |-
    transformers, TRL
  zh: |-
    transformers、TRL
- en: |-
    `deepspeed="ds.json"` and `bf16=True` (`fp16=True` on a T4 or V100) in the training arguments. Start with `torchrun --nproc_per_node 2`, not plain `python`
  zh: |-
    在训练参数里设置 `deepspeed="ds.json"` 和 `bf16=True`（T4 或 V100 上用 `fp16=True`）。用 `torchrun --nproc_per_node 2` 启动，不要直接用 `python`
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    `deepspeed: ds.json`. Without it, `llamafactory-cli train` runs DDP on every card that it sees
  zh: |-
    `deepspeed: ds.json`。不设置的话，`llamafactory-cli train` 会在它能看到的所有卡上跑 DDP
- en: |-
    Check the host's RAM first, with `free -h`. When that runs out, the process prints only `Killed`. To see that
    DeepSpeed took effect, once training has begun:
  zh: |-
    先用 `free -h` 查看主机内存。内存用完时，进程只会打印 `Killed`。训练开始之后，这样确认 DeepSpeed 已经生效：
- en: |-
    <details><summary>Note: keep the "auto" sizes</summary>
  zh: |-
    <details><summary>注：请保留值为 "auto" 的大小</summary>
- en: |-
    transformers fills them in from the model's width. Leave `reduce_bucket_size` out and DeepSpeed takes 500 million
    numbers: 1 GB per bucket in 16 bits and 2 GB in fp32, however small the model. A `Setup` takes such a size as
    `zero_bucket`.
  zh: |-
    transformers 会根据模型宽度来填写它们。如果省略 `reduce_bucket_size`，DeepSpeed 会取 5 亿个数：不管模型多小，每个桶在 16 位下都是 1 GB，在 fp32 下是 2 GB。在 `Setup` 里，这个大小用 `zero_bucket` 指定。
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. DDP adds speed, **not room**. ZeRO divides the optimizer's state, then the gradients, then the weights. Only stage
       3 has to send more than DDP.
    2. **Offload** moves the optimizer, or the weights too, to the host. It costs 18 to 20 bytes of RAM per parameter, and
       much time.
    3. Optimizer offload can make **full fine-tuning** fit one card. Under LoRA it saves almost nothing.
  zh: |-
    1. DDP 增加的是速度，**不是空间**。ZeRO 先分摊优化器状态，再是梯度，最后是权重。只有阶段 3 必须比 DDP 发送得更多。
    2. **卸载**把优化器，甚至连同权重，挪到主机上。代价是每个参数 18 到 20 字节的内存，以及大量时间。
    3. 卸载优化器可以让**全量微调**放进一张卡。用 LoRA 时它几乎省不了什么。
- en: |-
    ## Extra: FSDP and tensor parallelism
  zh: |-
    ## 选读：FSDP 与张量并行
- en: |-
    **FSDP** (fully sharded data parallel) is PyTorch's own version of stage 3. **Tensor parallelism** is different: it
    divides each matrix among the GPUs, and they all work on the *same* samples. Neither needs DeepSpeed.
  zh: |-
    **FSDP**（fully sharded data parallel，完全分片数据并行）是 PyTorch 自己实现的阶段 3。**张量并行**（tensor parallelism）则不同：它把每个矩阵切开分给各张 GPU，所有 GPU 处理的是*同一批*样本。两者都不需要 DeepSpeed。
- en: |-
    FSDP's peak is above ZeRO-3's, because it gathers a whole layer at a time, and the next one in advance. Tensor
    parallelism divides the wide activations inside a layer, but not those between layers. (Lesson 13's sequence
    parallelism divides both.) Its price is that the GPUs wait for each other four times in every layer. So it needs
    **NVLink**, a direct connection between cards that is many times faster than PCIe.
  zh: |-
    FSDP 的峰值（peak）比 ZeRO-3 高，因为它一次收集一整层，还会提前收集下一层。张量并行能分摊层内那些很宽的激活值，但分不了层与层之间的。（第 13 课的序列并行两者都能分摊。）代价是每一层里 GPU 都要互相等待四次。所以它需要 **NVLink**，一种显卡之间的直连，比 PCIe 快很多倍。
- en: |-
    For FSDP, run `accelerate config` and choose FSDP version 2, then start with `accelerate launch`. With `bf16=True`,
    accelerate casts every weight that trains to fp32, even if you loaded it in bf16. So full fine-tuning takes 16 bytes
    per parameter there too, not 8.
  zh: |-
    要用 FSDP，先运行 `accelerate config` 并选择 FSDP 第 2 版，再用 `accelerate launch` 启动。设置 `bf16=True` 时，accelerate 会把所有参与训练的权重转成 fp32，即使你是以 bf16 加载的。所以这时全量微调（full fine-tuning）同样是每个参数 16 字节，而不是 8 字节。
- en: |-
    More than 8 GPUs usually means several computers, called **nodes**. The network between them is far slower than the
    links inside one, so the time of stage 3 and FSDP depends on it. A `Setup` has `gpus_per_node` and `network_gb_per_s`.
  zh: |-
    超过 8 张 GPU 通常意味着多台机器，每台称为一个**节点**（node）。节点之间的网络比机器内部的连接慢得多，所以阶段 3 和 FSDP 的耗时取决于网络。`Setup` 为此提供了 `gpus_per_node` 和 `network_gb_per_s`。
- en: |-
    ## Extra: the same training, and DeepSpeed's traffic
  zh: |-
    ## 选读：训练结果不变，以及 DeepSpeed 的通信量
- en: |-
    No stage changes what the model learns. Each has the loss of one device that trains on the samples of all the ranks.
    `measure` also counted what each rank sent. Of each copy of the model, a rank sends all but its own shard.
  zh: |-
    哪个阶段都不改变模型学到的东西。每一种的损失，都和单个设备在所有 rank 的样本上训练时一样。`measure` 还统计了每个 rank 发送了多少。对每一份模型，一个 rank 要发送除自己的分片以外的全部。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>A 7B model trains in full, in mixed precision, with ZeRO-3 on 8 GPUs. What is the fixed cost on each?</summary>
  zh: |-
    <details><summary>一个 7B 模型在 8 张 GPU 上用 ZeRO-3 做混合精度的全量训练。每张卡的固定开销是多少？</summary>
- en: |-
    7 billion × 16 bytes ÷ 8 = 14 GB. Activations and buffers come on top.
  zh: |-
    70 亿 × 16 字节 ÷ 8 = 14 GB。此外还有激活值和缓冲区。
- en: |-
    <details><summary>You want to train a 14B model in full with optimizer offload. The computer has 128 GB of RAM. Is that enough?</summary>
  zh: |-
    <details><summary>你想用优化器卸载来全量微调一个 14B 模型。计算机有 128 GB 内存，够吗？</summary>
- en: |-
    No. 14 billion × 18 bytes = 252 GB, however many GPUs it has.
  zh: |-
    不够。140 亿 × 18 字节 = 252 GB，有多少张 GPU 都一样。
- en: |-
    <details><summary>One long sequence does not fit on one card, because of its activations. Does ZeRO-3 on more cards divide them?</summary>
  zh: |-
    <details><summary>一条长序列因为激活值太大，单卡放不下。多加几张卡用 ZeRO-3，能分摊这些激活值吗？</summary>
- en: |-
    No. It only makes room by sharding the fixed cost. Tensor parallelism and sequence parallelism divide activations.
  zh: |-
    不能。它只是通过对固定开销分片来腾出空间。张量并行和序列并行才能分摊激活值。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [DeepSpeed: ZeRO](https://deepspeed.readthedocs.io/en/stable/zero3.html). What each ZeRO stage splits between
      GPUs, and what can move to the CPU.
    - [DeepSpeed: ZeRO-Offload](https://www.deepspeed.ai/tutorials/zero-offload). How the optimizer's memory and work
      move to the CPU, and the config that does it.
    - [PyTorch: FSDP2 (fully_shard)](https://docs.pytorch.org/docs/stable/distributed.fsdp.fully_shard.html). How
      PyTorch splits weights between GPUs and gathers them when needed.
  zh: |-
    - [DeepSpeed: ZeRO](https://deepspeed.readthedocs.io/en/stable/zero3.html)。ZeRO 的每个阶段在 GPU 之间切分什么，哪些可以挪到 CPU。
    - [DeepSpeed: ZeRO-Offload](https://www.deepspeed.ai/tutorials/zero-offload)。优化器的显存和计算如何挪到 CPU，以及相应的配置。
    - [PyTorch: FSDP2 (fully_shard)](https://docs.pytorch.org/docs/stable/distributed.fsdp.fully_shard.html)。PyTorch 如何把权重切分到各 GPU，并在需要时收集回来。
- en: |-
    **Lab:** [offload by hand, and choose a config for a budget](../labs/08_zero_and_offload_lab.ipynb)
  zh: |-
    **实验**：[手写卸载，并按预算选配置](../labs/08_zero_and_offload_lab.ipynb)
- en: |-
    **Next:** [09 · Is my run slow?](09_speed.ipynb)
  zh: |-
    **下一课**：[09 · 我的训练算慢吗？](09_speed.ipynb)
- en: |-
    On the ★ path, skip to [12 · The clinic: can you make it fit?](12_the_clinic.ipynb)
  zh: |-
    走 ★ 路线的话，直接跳到 [12 · 门诊：你能让它放得下吗？](12_the_clinic.ipynb)
