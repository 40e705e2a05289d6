format: 1
passages:
- en: |-
    # 09 · Is my run slow?
  zh: |-
    # 09 · 我的训练算慢吗？
- en: |-
    *About 34 minutes.*
  zh: |-
    *约 34 分钟。*
- en: |-
    Two cases are about time. In [**Three seconds per step**](../docs/cases/three-seconds-per-step.md), a LoRA step of
    Qwen2.5-7B takes three seconds on an A6000, and the forum says that it should take one. In
    [**Ten hours per epoch**](../docs/cases/ten-hours-per-epoch.md), Llama-3-8B takes ten hours on an RTX 3090, and the
    forum cannot agree whether that is normal.
  zh: |-
    有两个案例与时间有关。在[**一步三秒**](../docs/cases/three-seconds-per-step.md)里，Qwen2.5-7B 的一步 LoRA 在 A6000 上要三秒，论坛说应该只要一秒。在[**一个 epoch 十小时**](../docs/cases/ten-hours-per-epoch.md)里，Llama-3-8B 在 RTX 3090 上要跑十小时，论坛为这算不算正常争论不休。
- en: |-
    The stored times come from a CPU, and yours will differ.
  zh: |-
    这里保存的时间来自 CPU，你测到的会不一样。
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    A **FLOP** is one multiplication or addition. More than 99% of the FLOPs in a training step are in matrix products.
    The others are **elementwise** operations, which treat each number on its own: additions, norms, activation
    functions and copies.
  zh: |-
    一个 **FLOP** 就是一次乘法或加法。一个训练步里 99% 以上的 FLOPs 都在矩阵乘法中。其余的是**逐元素**（elementwise）运算，对每个数单独处理：加法、归一化、激活函数和复制。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    Timing needs care in two ways. The first run of anything is slow, so we warm up. And a GPU works in the background,
    so we must wait for it before we read the clock.
  zh: |-
    计时有两点要注意。任何东西第一次运行都慢，所以要先预热。另外 GPU 是在后台工作的，读时钟之前必须先等它做完。
- en: |-
    A device has two limits. One is its **peak rate** of arithmetic, in FLOPs per second, which it reaches on a large
    matrix product. The other is its memory **bandwidth**: the bytes per second that it can read and write. Let's
    measure both on this machine.
  zh: |-
    设备有两个上限。一个是**峰值算力**（peak rate），单位是每秒的 FLOPs，做大矩阵乘法时可以达到。另一个是**显存带宽**（memory bandwidth）：每秒能读写多少字节。我们在这台机器上把两者都测一下。
- en: |-
    Now a LoRA step, on [lesson 00](00_where_memory_goes.ipynb)'s **scale model**. `time_operations` times each
    operation, and counts its FLOPs and the bytes that it reads and writes.
  zh: |-
    现在在[第 00 课](00_where_memory_goes.ipynb)的**缩比模型**（scale model）上跑一步 LoRA。`time_operations` 给每个运算计时，并统计它的 FLOPs 和读写的字节数。
- en: |-
    Why? An operation must read its inputs and write its result. Its FLOPs per byte are its **arithmetic intensity**.
    With a low intensity it waits for memory, and is **memory-bound**. With a high one it is **compute-bound**. The two
    limits together make a line called the **roofline**: the best speed that is possible at each intensity.
  zh: |-
    为什么？运算必须读入输入、写出结果。它每个字节对应的 FLOPs 称为**算术强度**（arithmetic intensity）。强度低，它就得等显存（GPU memory），属于**访存受限**（memory-bound）；强度高，则属于**计算受限**（compute-bound）。两个上限合起来构成一条线，叫 **roofline**（屋顶线）：每种强度下可能达到的最高速度。
- en: |-
    Both axes are logarithmic. GFLOPS are billions of FLOPs per second, and TFLOPS trillions.
  zh: |-
    两个坐标轴都是对数的。GFLOPS 是每秒十亿次浮点运算，TFLOPS 是每秒万亿次。
- en: |-
    <details><summary>Note: points that are off the line</summary>
  zh: |-
    <details><summary>注：不在线上的点</summary>
- en: |-
    A point can lie a little above the sloping line, if its tensors fit in the CPU's fast cache. On a GPU the points lie
    further below, because the scale model's operations are so small that the GPU waits for Python.
  zh: |-
    如果张量装得进 CPU 的高速缓存，点可能略高于斜线。在 GPU 上，这些点会低得更多，因为缩比模型的运算太小，GPU 在等 Python。
- en: |-
    For a whole step there is one standard number: **model FLOPs utilisation (MFU)**. It is the FLOPs that the step
    needs, divided by the FLOPs that the device could do in that time. Recomputation does not count as needed.
  zh: |-
    衡量整个训练步有一个标准指标：**模型算力利用率**（model FLOPs utilisation，MFU）。它等于这一步需要的 FLOPs，除以设备在同样时间内能做的 FLOPs。重算的部分不算“需要”。
- en: |-
    ### Waiting is not computing
  zh: |-
    ### 等待不是计算
- en: |-
    A common fault is not in the step, but *between* steps: the device waits while the next batch is read and tokenized.
    So time the two parts of the loop separately.
  zh: |-
    有一种常见的毛病不在训练步里面，而在两步*之间*：读取下一个 batch 并分词（tokenize）时，设备在干等。所以要给循环的这两部分分别计时。
- en: |-
    We feed the loop four ways. To simulate a slow network drive, one source sleeps for as long as a step takes. A
    **worker** prepares batches in the background while the device computes; ours is a thread, and a `DataLoader`'s are
    processes.
  zh: |-
    我们用四种方式给循环喂数据。为了模拟很慢的网络盘，其中一个数据源会休眠一个训练步那么久。**worker**（工作进程）趁设备计算时在后台准备 batch；我们的 worker 是线程，`DataLoader` 的则是进程。
- en: |-
    A worker can remove the wait and nothing more. And where there is no wait, as in the last two loops, there is
    nothing for it to remove: tokenizing text is so quick beside a training step that you can hardly see it. Measure the
    wait before you fix it.
  zh: |-
    worker 能消除的只有等待。本来就没有等待时，比如最后两个循环，它就无事可做：与一个训练步相比，分词快得几乎看不见。先测出等待，再去解决它。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    How many FLOPs should a step have? Going forward, a token meets each weight once, in one multiplication and one
    addition: **2 FLOPs per weight**. Going backward, it takes 2 more to pass the gradient on, and 2 more for each
    weight that is trained. So a frozen weight costs 4 and an adapter's 6. Attention adds three times lesson 06's term.
  zh: |-
    一步应该有多少 FLOPs？前向时，一个 token 与每个权重相遇一次，做一次乘法和一次加法：**每个权重 2 FLOPs**。反向时，把梯度传下去要再花 2 次，每个参与训练的权重还要再花 2 次。所以冻结的权重是 4 次，适配器（adapter）的权重是 6 次。注意力还要加上第 06 课那一项的三倍。
- en: |-
    So LoRA takes about **4 FLOPs per parameter per token**, and full fine-tuning 6. Checkpointing adds at most 2 more.
    LoRA saves far less time than memory, because the gradient still has to pass through every frozen weight.
  zh: |-
    所以 LoRA 大约是**每个参数每个 token 4 FLOPs**，全量微调（full fine-tuning）是 6。梯度检查点（gradient checkpointing）最多再加 2。LoRA 省的时间远不如它省的显存多，因为梯度仍然要穿过每个冻结的权重。
- en: |-
    Divide a step's FLOPs by the peak rate, and you have a **lower bound** on its time. That is the time at an MFU of
    100%.
  zh: |-
    用一步的 FLOPs 除以峰值算力，就得到耗时的**下限**（lower bound），也就是 MFU 为 100% 时的耗时。
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    What MFU do real GPUs reach? Here are the published runs of 7B models whose settings we know.
  zh: |-
    真实的 GPU 能达到多高的 MFU？下面是我们知道具体设置的那些 7B 模型的公开记录。
- en: |-
    The T4's runs are slow for two reasons. They were prepared for k-bit training without autocast (lesson 04), so part
    of their arithmetic ran in fp32. We estimate that this took a quarter to a third of their time. And a T4 has a low
    power limit, so it slows down under load.
  zh: |-
    T4 上的训练慢，有两个原因。它们做了 k-bit 训练预处理却没开 autocast（第 04 课），所以一部分运算是 fp32 的。我们估算这占了四分之一到三分之一的时间。另外 T4 的功耗上限很低，负载一高就会降速。
- en: |-
    `estimate` gives a **healthy range** beside the lower bound. It was fitted on these two cards, so take it as a guide.
  zh: |-
    `estimate` 在下限之外还给出一个**正常范围**（healthy range）。它是在这两种卡上拟合的，所以仅供参考。
- en: |-
    ### Three seconds per step
  zh: |-
    ### 一步三秒
- en: |-
    The post gives four sequences of up to 1,024 tokens, and no checkpointing. It does not say how long the sequences
    really are, or whether there is accumulation. A progress bar counts *updates*, so with accumulation its "step" holds
    several micro-batches. The post also says that only 60% of the memory is in use.
  zh: |-
    原帖给出的信息是：四条最长 1,024 个 token 的序列，不开梯度检查点。它没说序列实际有多长，也没说有没有梯度累积（gradient accumulation）。进度条数的是*更新次数*，所以有累积时，它的一“步”包含好几个 micro-batch。原帖还说显存只用了 60%。
- en: |-
    Three seconds is a little slow for the run in the post. But that run would nearly fill the card, and the post says
    60%. So the description is probably wrong somewhere. There are three likely readings:
  zh: |-
    对原帖里的训练来说，三秒略慢。但那样的训练会几乎占满显卡，而原帖说只用了 60%。所以描述多半有哪里不对。可能的解释有三种：
- en: |-
    1. Checkpointing is on after all (the second row). Then three seconds is normal.
    2. The sequences have about 512 tokens, and a step has four micro-batches (the last row). That is normal too.
    3. The sequences have about 512 tokens, and there is no accumulation (the third row). Then the card is **waiting**
       most of the time.
  zh: |-
    1. 梯度检查点其实是开着的（第二行）。那么三秒是正常的。
    2. 序列大约是 512 个 token，一步有四个 micro-batch（最后一行）。这也正常。
    3. 序列大约是 512 个 token，而且没有梯度累积（第三行）。那么显卡大部分时间都在**等待**。
- en: |-
    Only the last is a fault. The two timers would show it.
  zh: |-
    只有最后一种才是毛病。那两个计时器能把它查出来。
- en: |-
    ### Ten hours per epoch
  zh: |-
    ### 一个 epoch 十小时
- en: |-
    This post has 50,000 samples, truncated at 2,048 tokens, in batches of 2 with an accumulation of 8. Again the
    samples' real length is missing, and it decides everything. Ten hours over 3,125 updates is 11.5 seconds per step.
  zh: |-
    这个帖子有 50,000 条样本，在 2,048 个 token 处截断，batch 为 2，累积 8 步。同样没有给出样本的实际长度，而它决定了一切。十小时做 3,125 次更新，就是每步 11.5 秒。
- en: |-
    Both sides were right, about different data. Those who said "three to five hours" have samples of about 250 tokens,
    and those who said "ten is normal" about 600. Samples of the full 2,048 tokens would take a day and a half.
  zh: |-
    双方都没错，只是说的数据不同。说“三到五小时”的人，样本长约 250 个 token；说“十小时很正常”的人，样本长约 600 个。如果样本都是满满的 2,048 个 token，就要跑一天半。
- en: |-
    But the post also says that 16 GB are in use, and the weights alone take 15 GiB. That leaves room only for sequences
    of well under 100 tokens, which would finish in about an hour. So either the 16 was not the peak, or the sequences
    are short and **the card is idle most of the time**. Neither flash attention, nor ZeRO, nor QLoRA fixes that. The
    two timers would find it.
  zh: |-
    可原帖还说显存用了 16 GB，而光权重就要 15 GiB。剩下的空间只够远不到 100 个 token 的序列，那样一小时左右就该跑完。所以，要么那个 16 不是峰值（peak），要么序列确实很短，而**显卡大部分时间都闲着**。这个问题 flash attention、ZeRO 和 QLoRA 都解决不了，那两个计时器却能把它查出来。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    Go through these in order. The settings have the same names in transformers, TRL and LLaMA-Factory.
  zh: |-
    按顺序逐项排查。这些设置在 transformers、TRL 和 LLaMA-Factory 里名字相同。
- en: |-
    Ask
  zh: |-
    问自己
- en: |-
    Look at
  zh: |-
    看哪里
- en: |-
    If it is wrong
  zh: |-
    如果有问题
- en: |-
    How much work is a step?
  zh: |-
    一步的工作量有多大？
- en: |-
    `include_num_input_tokens_seen=True` logs the tokens
  zh: |-
    `include_num_input_tokens_seen=True` 会把 token 数写进日志
- en: |-
    Padding is work too: lesson 10
  zh: |-
    填充（padding）也是工作量：见第 10 课
- en: |-
    Is the card waiting?
  zh: |-
    显卡在等吗？
- en: |-
    `nvidia-smi -l 1`. "GPU-Util" is the share of the time that *anything* runs. Well under 90% means waiting; 100% does not mean efficient
  zh: |-
    `nvidia-smi -l 1`。“GPU-Util”是*有任何东西*在运行的时间占比。远低于 90% 说明在等待；100% 并不代表高效
- en: |-
    Tokenize once, beforehand. Copy the data to a local disk. Set `dataloader_num_workers=2`
  zh: |-
    事先一次性分好词。把数据复制到本地磁盘。设置 `dataloader_num_workers=2`
- en: |-
    Is the computer itself short of RAM?
  zh: |-
    主机自己的内存够吗？
- en: |-
    `free -h`. If it **swaps**, moving RAM to disk, everything is very slow
  zh: |-
    `free -h`。如果在用 **swap**，也就是把内存挪到磁盘上，一切都会非常慢
- en: |-
    Fewer workers, no offload, or more RAM
  zh: |-
    减少 worker，不用卸载（offload），或者加内存
- en: |-
    Is the arithmetic 16-bit?
  zh: |-
    运算是 16 位的吗？
- en: |-
    Lesson 01's check. In fp32 the lower bound is several times as high
  zh: |-
    用第 01 课的检查方法。fp32 下的耗时下限要高好几倍
- en: |-
    `bf16=True`, or `fp16=True` on a T4 or V100
  zh: |-
    `bf16=True`；T4 或 V100 上用 `fp16=True`
- en: |-
    Am I saving memory that I do not need?
  zh: |-
    是不是在省根本不缺的显存？
- en: |-
    Checkpointing, QLoRA, ZeRO-3 and offload all cost time
  zh: |-
    梯度检查点、QLoRA、ZeRO-3 和卸载都要花时间
- en: |-
    Switch off what you do not need
  zh: |-
    用不着的就关掉
- en: |-
    Now check your own run. Describe it, with the *mean* length of its padded sequences, and type the seconds per step
    (s/it) from its progress bar. You can type any length in the box beside its slider.
  zh: |-
    现在检查你自己的训练。把它描述出来，长度填序列填充后的*平均*值，再输入进度条上每步的秒数（s/it）。滑块旁边的框里可以输入任意长度。
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. LoRA takes about **4 FLOPs per parameter per token**. Divide by the card's peak rate for a lower bound. A healthy
       run on a large card has an **MFU** of 30 to 50%, because many operations are memory-bound.
    2. Seconds per step mean nothing without the **tokens in a step**: real lengths, batch size and accumulation.
    3. Separate **waiting** from computing before you fix either.
  zh: |-
    1. LoRA 大约是**每个参数每个 token 4 FLOPs**。除以显卡的峰值算力，就得到耗时下限。大卡上正常的训练，**MFU** 在 30 到 50% 之间，因为很多运算是访存受限的。
    2. 不知道**一步有多少 token**，每步几秒就毫无意义：要看实际长度、batch size 和梯度累积。
    3. 先把**等待**和计算分开，再动手解决。
- en: |-
    ## Extra: can compiling help?
  zh: |-
    ## 选读：编译有用吗？
- en: |-
    `torch.compile` **fuses** elementwise operations: it makes one kernel from several, so the results between them are
    never written to memory. It also stores fewer tensors, and recomputes the cheap ones. The price is the time to
    compile. This cell takes up to a minute.
  zh: |-
    `torch.compile` 会**融合**（fuse）逐元素运算：把几个 kernel 合成一个，中间结果就不必写进显存。它保存的张量也更少，便宜的就直接重算。代价是编译要花时间。这个单元格最多要跑一分钟。
- en: |-
    The gain comes mainly from the elementwise operations. Its size differs between machines, and between runs of this
    cell. Compiling can pay only in a run of many steps. A new sequence length can make it compile again.
  zh: |-
    收益主要来自逐元素运算。大小因机器而异，同一个单元格每次运行也不一样。只有步数很多的训练，编译才划算。遇到新的序列长度（sequence length），它可能会重新编译。
- en: |-
    ## Extra: a GPU's roofline
  zh: |-
    ## 选读：GPU 的 roofline
- en: |-
    A GPU has a roofline too. Here is the A6000's, from its published rates, with the operations of a 7B model in bf16.
    Each is drawn at the best speed that it could reach.
  zh: |-
    GPU 也有 roofline。下面是根据公开指标画出的 A6000 的 roofline，上面标着 bf16 的 7B 模型的各个运算，每个都画在它可能达到的最高速度处。
- en: |-
    A GPU needs far more FLOPs per byte than a CPU to reach its peak. So the memory-bound operations matter even more,
    and a step with few tokens is slow per token.
  zh: |-
    要达到峰值算力，GPU 每个字节所需的 FLOPs 比 CPU 多得多。所以访存受限的运算影响更大，而 token 很少的训练步，摊到每个 token 上就很慢。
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
    <details><summary>LoRA on a 7B model trains on 2,000 tokens per second, on a card with a peak rate of 140 trillion FLOPs per second (140 TFLOPS). What is the MFU?</summary>
  zh: |-
    <details><summary>7B 模型的 LoRA 每秒训练 2,000 个 token，显卡的峰值算力是每秒 140 万亿次浮点运算（140 TFLOPS）。MFU 是多少？</summary>
- en: |-
    4 × 7 billion × 2,000 = 56 trillion FLOPs per second. That is an MFU of 40%.
  zh: |-
    4 × 70 亿 × 2,000 = 每秒 56 万亿次浮点运算，即 MFU 为 40%。
- en: |-
    <details><summary>Adding two bf16 tensors does 1 FLOP per 6 bytes. Would a card with twice the peak rate and the same bandwidth do it faster?</summary>
  zh: |-
    <details><summary>两个 bf16 张量相加，每 6 字节做 1 FLOP。换一张峰值算力翻倍、带宽不变的卡，会更快吗？</summary>
- en: |-
    No. The addition is memory-bound, so only more bandwidth, or fusing it with its neighbours, makes it faster.
  zh: |-
    不会。加法是访存受限的，只有提高带宽（bandwidth），或者把它和相邻的运算融合，才能变快。
- en: |-
    <details><summary><code>nvidia-smi</code> shows a GPU utilisation of 30%. What do you look at first?</summary>
  zh: |-
    <details><summary><code>nvidia-smi</code> 显示 GPU 利用率是 30%。先查什么？</summary>
- en: |-
    The wait for data. The card is idle most of the time, so faster kernels would change little.
  zh: |-
    等数据的时间。显卡大部分时间都闲着，换更快的 kernel 也改变不了多少。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Austin et al. (2025): How to Scale Your Model, All About
      Rooflines](https://github.com/jax-ml/scaling-book/blob/0296c23df30bd34055ee1f02ae1d8c73699109dc/roofline.md). How
      to tell whether computing or moving data limits your speed.
    - [torchtitan:
      get_num_flop_per_token](https://github.com/pytorch/torchtitan/blob/0011fb905e9561a51af0f265e35d989f7448b1d8/torchtitan/utils.py).
      The operations per token that MFU counts; repeated work is left out.
    - [PyTorch: Introduction to
      torch.compile](https://docs.pytorch.org/tutorials/intermediate/torch_compile_tutorial.html). How torch.compile
      turns your Python code into faster kernels.
  zh: |-
    - [Austin et al. (2025): How to Scale Your Model, All About Rooflines](https://github.com/jax-ml/scaling-book/blob/0296c23df30bd34055ee1f02ae1d8c73699109dc/roofline.md)。如何判断限制速度的是计算还是数据搬运。
    - [torchtitan: get_num_flop_per_token](https://github.com/pytorch/torchtitan/blob/0011fb905e9561a51af0f265e35d989f7448b1d8/torchtitan/utils.py)。MFU 所统计的每个 token 的运算量，重复的计算不算在内。
    - [PyTorch: Introduction to torch.compile](https://docs.pytorch.org/tutorials/intermediate/torch_compile_tutorial.html)。torch.compile 如何把你的 Python 代码变成更快的 kernel。
- en: |-
    **Lab:** [find what slows a loop](../labs/09_speed_lab.ipynb)
  zh: |-
    **实验**：[找出是什么拖慢了循环](../labs/09_speed_lab.ipynb)
- en: |-
    **Next:** [10 · Why did it die halfway?](10_data_lengths.ipynb)
  zh: |-
    **下一课**：[10 · 为什么跑到一半挂了？](10_data_lengths.ipynb)
