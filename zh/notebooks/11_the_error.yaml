format: 1
passages:
- en: |-
    # 11 · What is the error telling me?
  zh: |-
    # 11 · 报错在告诉我什么？
- en: |-
    *About 31 minutes.*
  zh: |-
    *约 31 分钟。*
- en: |-
    The case: [**Out of memory at 50%**](../docs/cases/out-of-memory-at-50-percent.md). The run seems to have failed on
    a sample that it had already trained on once. How can the same sample fit one time and not the next? Its author
    added `max_split_size_mb:128`, because a post said that it cuts large tensors into pieces that fit.
  zh: |-
    案例：[**跑到 50% 时 OOM**](../docs/cases/out-of-memory-at-50-percent.md)。那次训练似乎死在了一条已经训练过一次的样本上。同一条样本，怎么会这次放得下，下次就放不下？作者加上了 `max_split_size_mb:128`，因为有帖子说它能把大张量切成放得下的小块。
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    Until now we have counted tensors, and drawn the rest as hatched "overhead". This lesson explains the overhead.
  zh: |-
    到目前为止，我们只数张量，其余的都画成带斜线的“额外开销”（overhead）。这一课就来讲这部分。
- en: |-
    Asking the GPU's driver for memory is slow, so PyTorch does it as seldom as it can. Its **allocator** takes memory
    in large **segments** and cuts them into **blocks**, one for each tensor. When a tensor is freed, the allocator
    keeps the block for the next one. So there are three numbers:
  zh: |-
    向 GPU 驱动申请显存（GPU memory）很慢，所以 PyTorch 尽量少申请。它的**分配器**一次拿一大**段**（segment）显存，再切成**块**（block），每个张量一块。张量释放后，分配器（allocator）会把这一块留给下一个张量。于是就有了三个数：
- en: |-
    Number
  zh: |-
    名称
- en: |-
    Counts
  zh: |-
    统计的是
- en: |-
    Read it with
  zh: |-
    查看方法
- en: |-
    **Allocated**
  zh: |-
    **已分配**（allocated）
- en: |-
    The blocks that hold tensors: our "peak" so far
  zh: |-
    存放着张量的块，也就是我们一直说的“峰值”
- en: |-
    **Reserved**
  zh: |-
    **已预留**（reserved）
- en: |-
    All the segments, with their free blocks, the **holes**
  zh: |-
    所有的段，包括其中空闲的块，即**空洞**（hole）
- en: |-
    The whole process
  zh: |-
    整个进程
- en: |-
    Reserved, plus a few hundred MiB for CUDA itself
  zh: |-
    已预留的显存，再加上 CUDA 自己的几百 MiB
- en: |-
    We will train four steps on a card with enough room, on sequences of 256, 512, 384 and 640 tokens. Call the
    allocated peak 100%.
  zh: |-
    我们在一张空间充足的卡上训练四步，序列分别是 256、512、384 和 640 个 token。把已分配显存的峰值（peak）记为 100%。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    `trace_steps` trains for real, and writes down every request for memory. A CPU has no such allocator, so `replay`
    runs those requests through a model of it: PyTorch's rules, rewritten in a few pages of Python. You can read them
    with `Allocator??`. Whatever comes from there is labelled **modelled**. On a GPU, the real counter is printed beside
    it.
  zh: |-
    `trace_steps` 真正执行训练，并记下每一次显存申请。CPU 没有这样的分配器，所以 `replay` 把这些申请放到一个模拟的分配器里重放：那是用几页 Python 重写的 PyTorch 规则，可以用 `Allocator??` 查看。凡是由它得出的数，都标为**模拟**（modelled）。在 GPU 上，旁边还会打印真实的计数。
- en: |-
    A tensor must lie in one piece, and a block can never cross the end of its segment. The logits of the 640-token
    sequence did not fit the segments made for shorter sequences, so the allocator took new ones and kept the old. This
    is why `nvidia-smi` climbs and never falls. It is not a leak, and on a card with enough room it does no harm.
  zh: |-
    张量必须连续存放，块也不能跨出它所在的段。640 个 token 那条序列的 logits 放不进为较短序列申请的段，于是分配器申请了新的段，旧的也留着。`nvidia-smi` 的数字只涨不跌，原因就在这里。这不是泄漏，只要卡上空间够，就没有害处。
- en: |-
    Should you believe a modelled number? Here it is against a run that someone published from a real T4. Nothing in it
    is fitted. [The accuracy page](../docs/accuracy.md) has the errors over twenty such runs, and some are larger.
  zh: |-
    模拟出来的数可信吗？下面拿它与别人在真实的 T4 上公开的一次训练对比，其中没有任何拟合。[准确度页面](../docs/accuracy.md)列出了二十次这类训练的误差，有些误差更大。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    When the card is full, the allocator hands its empty segments back to the driver and tries again. So holes are
    harmless, unless a segment is *not quite* empty. Three tensors are enough to show it, on a card of 240 MiB.
  zh: |-
    卡满了的时候，分配器会把空的段还给驱动，再试一次。所以空洞本身无害，除非某个段*差一点*才全空。在一张 240 MiB 的卡上，三个张量就足以演示。
- en: |-
    The card has 228 MiB unused, and no room for 140: there are 128 in the hole and 100 outside it, and the little
    tensor keeps the segment from being handed back. That is **fragmentation**. PyTorch has two settings against it.
  zh: |-
    卡上有 228 MiB 没用，却放不下 140 MiB：空洞里有 128，外面有 100，而那个小张量让整个段还不回去。这就是**碎片化**（fragmentation）。PyTorch 有两项设置来对付它。
- en: |-
    - **`max_split_size_mb:N`** forbids cutting up *cached blocks* of N MiB or more. With N = 128, the little tensor
      would have got a segment of its own. No tensor is ever cut up.
    - **`expandable_segments:True`** uses one segment that grows and shrinks in pages of 20 MiB. An empty page can be
      handed back even from the middle.
  zh: |-
    - **`max_split_size_mb:N`** 禁止切分 N MiB 及以上的*缓存块*。N = 128 时，那个小张量会得到一个自己的段。张量本身从来不会被切开。
    - **`expandable_segments:True`** 只用一个可扩展段（expandable segments），它以 20 MiB 的页为单位伸缩。空的页即使在中间也能还回去。
- en: |-
    ### An error of your own
  zh: |-
    ### 亲手制造一次报错
- en: |-
    Let's run out of memory on purpose, with lesson 10's `memory_cap`. On a GPU this is PyTorch's real message. It will
    say that most of the card is free; our limit is the number before "allowed".
  zh: |-
    我们用第 10 课的 `memory_cap` 故意触发一次 OOM。在 GPU 上，这就是 PyTorch 真正的报错。它会说卡上大部分显存都空着；我们设的上限是“allowed”前面的那个数。
- en: |-
    "Tried to allocate" can identify the tensor. It is the size of one tensor, rounded up to the segment that it would
    need, and a step has only a few kinds of large tensor. Let's list them. (Every request under 10 MiB rounds up to 2
    or 20, so those two sizes identify nothing.)
  zh: |-
    “Tried to allocate”可以帮你认出是哪个张量。它是一个张量的大小，向上取整到所需的段，而一个训练步里的大张量只有少数几种。把它们列出来。（小于 10 MiB 的申请都会取整到 2 或 20，所以这两个数说明不了什么。）
- en: |-
    It was the logits. They follow the tokens in a micro-batch, so lesson 07's accumulation will fix it, and keep the
    gradients as they were. The next cell runs one sequence at a time. Would two fit? Work it out, then change the 1 to
    2.
  zh: |-
    是 logits。它取决于一个 micro-batch 里的 token 数，所以第 07 课的梯度累积（gradient accumulation）能解决问题，而且梯度不变。下一个单元格每次只跑一条序列。两条放得下吗？先算一算，再把 1 改成 2。
- en: |-
    <details><summary>Do two fit?</summary>
  zh: |-
    <details><summary>两条放得下吗？</summary>
- en: |-
    Yes. The weights take 135 MiB. Two sequences need three copies of their logits, about 340 MiB, and about 50 MiB of
    activations. That is about 525 of the 700 MiB, which leaves room for a GPU's holes too.
  zh: |-
    放得下。权重占 135 MiB。两条序列需要三份 logits，约 340 MiB，还有约 50 MiB 的激活值。合计约 525，上限是 700 MiB，还给 GPU 上的空洞留出了余地。
- en: |-
    One caution: the tensor that failed is only the **last** one, and often not the cause. If it is 20 MiB on a card
    full of activations, the activations are the cause. A real message has five numbers. With made-up ones, and without
    its list of processes, it reads:
  zh: |-
    有一点要当心：申请失败的张量只是**最后**一个，往往不是原因。如果它只有 20 MiB，而卡上塞满了激活值（activations），那么原因是激活值。真实的报错里有五个数。换成虚构的数字，再去掉进程列表，就是下面这样：
- en: |-
    > CUDA out of memory. **Tried** to allocate 1.50 GiB. GPU 0 has a total **capacity** of 23.64 GiB of which 0.90 GiB
    > is **free**. Of the allocated memory 20.10 GiB is **allocated** by PyTorch, and 2.15 GiB is **reserved** by
    > PyTorch **but unallocated**.
  zh: |-
    > CUDA out of memory. **Tried** to allocate 1.50 GiB. GPU 0 has a total **capacity** of 23.64 GiB of which 0.90 GiB
    > is **free**. Of the allocated memory 20.10 GiB is **allocated** by PyTorch, and 2.15 GiB is **reserved** by
    > PyTorch **but unallocated**.
- en: |-
    That last number is the holes. Read the five numbers in this order:
  zh: |-
    最后那个数就是空洞。这五个数依次是本次申请量（tried）、总容量（capacity）、空闲（free）、已分配（allocated）和已预留但未分配（reserved but unallocated）。按下面的顺序来读：
- en: |-
    If
  zh: |-
    如果
- en: |-
    Then
  zh: |-
    那么
- en: |-
    Go to
  zh: |-
    下一步
- en: |-
    *free*, *allocated* and *reserved but unallocated* together are over 2 GiB less than the *capacity*
  zh: |-
    *free*、*allocated* 和 *reserved but unallocated* 加起来比 *capacity* 少 2 GiB 以上
- en: |-
    **Another process** is on the card
  zh: |-
    卡上有**别的进程**
- en: |-
    *reserved but unallocated* is a GiB or more, and with *free* it would cover *tried*
  zh: |-
    *reserved but unallocated* 达到一个 GiB 或更多，且加上 *free* 就够 *tried*
- en: |-
    **Fragmentation** may be all that is wrong
  zh: |-
    问题可能只是**碎片化**
- en: |-
    The two settings
  zh: |-
    那两项设置
- en: |-
    *tried* is a large part of the card
  zh: |-
    *tried* 占了整张卡的很大一部分
- en: |-
    That **one tensor** is the cause
  zh: |-
    原因就是**这一个张量**
- en: |-
    Its lesson
  zh: |-
    讲它的那一课
- en: |-
    Otherwise
  zh: |-
    其他情况
- en: |-
    The card is **full**
  zh: |-
    卡真的**满了**
- en: |-
    The largest component at the peak
  zh: |-
    峰值时最大的部分
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    The holes in our first run were whole empty segments, which can be handed back. For holes that cannot, here is a dry
    run of Llama-3-8B on a 24 GB card, minus half a GiB for CUDA. It trains on one sequence of 4,096 tokens: once on its
    own, and once after two shorter sequences.
  zh: |-
    第一次训练里的空洞都是完全空着的段，可以还回去。要看还不回去的空洞，下面在一张 24 GB 的卡上空跑（dry run）Llama-3-8B，其中扣掉半个 GiB 给 CUDA。它训练一条 4,096 个 token 的序列：一次是单独跑，一次是跟在两条较短的序列后面。
- en: |-
    **The same sequence fits in one epoch and not in the next.** Whether it does depends on the holes that earlier
    sequences left behind, and every epoch shuffles the samples again. That is what *tight* means, and it is how the run
    in our case can pass every sample once and fail in its second epoch.
  zh: |-
    **同一条序列，这个 epoch 放得下，下个 epoch 就放不下**。放不放得下，取决于之前的序列留下了什么样的空洞，而每个 epoch 都会重新打乱样本。这就是*临界*（tight）的含义，也解释了案例里的训练为什么每条样本都通过了一次，却在第二个 epoch 失败。
- en: |-
    A small orange tensor lies in a large segment, as in the diagram, and there is no room for the third copy of the
    logits. Now the fixes. For each, we look for the least room in which the run gets through.
  zh: |-
    一个橙色的小张量占着一个大段，和示意图里一样，于是第三份 logits 没地方放了。再来看解决办法。对每一种，我们都找出能让训练通过的最小空间。
- en: |-
    Try the other values of `max_split_size_mb`. Which is the best, and how much room does it need?
  zh: |-
    试试 `max_split_size_mb` 的其他取值。哪个最好？它需要多少空间？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    `max_split_size_mb:32` needs 22.17 GiB, as little as `expandable_segments:True`. But the best value depends on the
    sizes of your tensors, and `expandable_segments` has no value to choose.
  zh: |-
    `max_split_size_mb:32` 需要 22.17 GiB，和 `expandable_segments:True` 一样少。但最佳取值取决于你的张量有多大，而 `expandable_segments` 不用选任何数值。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    The allocator is set by an environment variable, the same for every trainer, before the program starts:
  zh: |-
    分配器通过环境变量来设置，所有训练框架都一样，要在程序启动之前设好：
- en: |-
    It needs the colon, and the capital T. Some messages suggest the name `PYTORCH_ALLOC_CONF`; the one above works in
    more versions. On several GPUs LLaMA-Factory sets this itself, over whatever you chose. To see that it took effect,
    and how large your holes are:
  zh: |-
    冒号不能少，T 要大写。有些报错会建议用 `PYTORCH_ALLOC_CONF` 这个名字，但上面那个适用的版本更多。多卡训练时，LLaMA-Factory 会自己设置它，覆盖你的选择。想确认是否生效、空洞有多大：
- en: |-
    If the process just prints `Killed`, or the error names `DefaultCPUAllocator`, it was the computer's own RAM that
    ran out, and none of this applies. And `vramlab doctor error.txt` reads a message for you, as the next lesson shows.
  zh: |-
    如果进程只打印一句 `Killed`，或者报错里出现 `DefaultCPUAllocator`，那么耗尽的是主机内存，以上内容都不适用。另外，`vramlab doctor error.txt` 可以替你解读报错，下一课会演示。
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. **Allocated** is your tensors, **reserved** adds the allocator's holes, and `nvidia-smi` adds CUDA itself.
    2. "Tried to allocate" names **one tensor**. It is often only the last request, and not the cause.
    3. Allocator settings recover **at most the holes**. If the tensors do not fit, no setting helps.
  zh: |-
    1. **已分配**是你的张量，**已预留**再加上分配器的空洞，`nvidia-smi` 再加上 CUDA 本身。
    2. “Tried to allocate”指的是**一个张量**。它往往只是最后一次申请，而不是原因。
    3. 分配器的设置**最多只能收回空洞**。张量本身放不下，什么设置都没用。
- en: |-
    ## Extra: more advice
  zh: |-
    ## 选读：更多建议
- en: |-
    Two more fixes from the forums have nothing to do with tensors. `PYTHONMALLOC` chooses how *Python* gets memory for
    its own objects, and `--disable_tqdm` hides the progress bar.
  zh: |-
    论坛里还有两个办法，与张量毫无关系。`PYTHONMALLOC` 决定 *Python* 如何为自己的对象申请内存，`--disable_tqdm` 则是隐藏进度条。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>A message says: 20 GiB allocated, 100 MiB reserved but unallocated, tried to allocate 2 GiB. Will <code>expandable_segments</code> help?</summary>
  zh: |-
    <details><summary>报错说：已分配 20 GiB，已预留但未分配 100 MiB，本次申请 2 GiB。<code>expandable_segments</code> 有用吗？</summary>
- en: |-
    No. It can recover at most the 100 MiB. You need smaller tensors.
  zh: |-
    没用。它最多只能收回那 100 MiB。你需要让张量变小。
- en: |-
    <details><summary><code>nvidia-smi</code> shows 22 GiB, but <code>max_memory_allocated()</code> gives 15. Is there a leak?</summary>
  zh: |-
    <details><summary><code>nvidia-smi</code> 显示 22 GiB，<code>max_memory_allocated()</code> 却只有 15。是泄漏吗？</summary>
- en: |-
    Probably not. The allocator keeps freed blocks for later, and `nvidia-smi` counts those and CUDA's own memory.
  zh: |-
    多半不是。分配器会把释放的块留着备用，而 `nvidia-smi` 把这些块和 CUDA 自己的显存都算在内。
- en: |-
    <details><summary>With a vocabulary of 128,256, batch 1 and 4,096 tokens, a run tries to allocate 1.96 GiB. Which tensor is it?</summary>
  zh: |-
    <details><summary>词表大小 128,256，batch 为 1，4,096 个 token，训练时申请 1.96 GiB 失败。这是哪个张量？</summary>
- en: |-
    The logits in fp32: 4,096 × 128,256 × 4 bytes is 1.96 GiB.
  zh: |-
    fp32 的 logits：4,096 × 128,256 × 4 字节正好是 1.96 GiB。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [PyTorch: CUDA semantics, Memory
      management](https://github.com/pytorch/pytorch/blob/dd5032c6c49e9f2f0a383575d62b5b6184ee8eea/docs/source/notes/cuda.md).
      Why reserved memory differs from allocated memory, and the allocator's options.
    - [PyTorch:
      CUDACachingAllocator.cpp](https://github.com/pytorch/pytorch/blob/001074d25084fdb87a799823e395a50f5ec044d3/c10/cuda/CUDACachingAllocator.cpp).
      The first comments explain how PyTorch splits, reuses and frees memory blocks.
    - [PyTorch: Understanding CUDA Memory Usage](https://pytorch.org/docs/stable/torch_cuda_memory.html). How to record
      GPU memory over time and see which code used it.
  zh: |-
    - [PyTorch: CUDA semantics, Memory management](https://github.com/pytorch/pytorch/blob/dd5032c6c49e9f2f0a383575d62b5b6184ee8eea/docs/source/notes/cuda.md)。已预留的显存为什么与已分配的不同，以及分配器的各个选项。
    - [PyTorch: CUDACachingAllocator.cpp](https://github.com/pytorch/pytorch/blob/001074d25084fdb87a799823e395a50f5ec044d3/c10/cuda/CUDACachingAllocator.cpp)。开头的注释解释了 PyTorch 如何切分、复用和释放显存块。
    - [PyTorch: Understanding CUDA Memory Usage](https://pytorch.org/docs/stable/torch_cuda_memory.html)。如何记录显存随时间的变化，并查出是哪段代码用掉的。
- en: |-
    **Lab:** [diagnose five messages](../labs/11_the_error_lab.ipynb)
  zh: |-
    **实验**：[诊断五条报错](../labs/11_the_error_lab.ipynb)
- en: |-
    **Next:** [12 · The clinic: can you make it fit?](12_the_clinic.ipynb)
  zh: |-
    **下一课**：[12 · 门诊：你能让它放得下吗？](12_the_clinic.ipynb)
