format: 1
passages:
- en: |-
    # 06 · What does flash attention change?
  zh: |-
    # 06 · flash attention 改变了什么？
- en: |-
    *About 27 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 17 minutes.*
  zh: |-
    *约 27 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 17 分钟。*
- en: |-
    The case: [**Three seconds per step**](../docs/cases/three-seconds-per-step.md). Someone trains Qwen2.5-7B with LoRA
    on an A6000, on four sequences of 1,024 tokens at a time. The forum is sure that attention is the bottleneck, and
    that the `flash-attn` package will fix it and save 30% of the memory too. But that package does not build on their
    machine: do they need it?
  zh: |-
    案例：[**一步三秒**](../docs/cases/three-seconds-per-step.md)。有人在 A6000 上用 LoRA 训练 Qwen2.5-7B，每次四条 1,024 个 token 的序列。论坛一口咬定瓶颈在注意力，装上 `flash-attn` 包就能解决，还能省 30% 的显存（GPU memory）。可这个包在他的机器上编译不过：他真的需要它吗？
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    Eager attention stores a score for every pair of tokens (lesson 05). **Flash attention** is a way to get the same
    result without storing them. We will compare the two in a LoRA step on 2,048 tokens, without checkpointing.
  zh: |-
    eager 注意力为每一对 token 存一个注意力分数（attention scores；第 05 课）。**flash attention** 不存分数也能得到同样的结果。我们用一步 2,048 个 token、不开梯度检查点（gradient checkpointing）的 LoRA 来比较两者。
- en: |-
    ## ★ Measure
  zh: |-
    ## ★ 测一测
- en: |-
    Here is eager attention, complete. Each token's query scores every token's key. A **mask** hides the tokens that come later.
    **Softmax** turns each token's scores into weights that add up to 1, and the result is the weighted mean of the
    values.
  zh: |-
    下面就是 eager 注意力的全部内容。每个 token 的 query 给每个 token 的 key 打分。**掩码**（mask）遮住排在后面的 token。**softmax** 把每个 token 的分数变成总和为 1 的权重，结果就是 value 的加权平均。
- en: |-
    The second function is SDPA. A **kernel** is one routine that runs on the device, and a **fused** kernel does
    several operations together, so that the results between them are never written to memory. SDPA uses a fused
    kernel where it can. Otherwise it falls back to its **math** kernel, without a warning.
  zh: |-
    第二个函数是 SDPA。**kernel**（算子）是在设备上运行的一段程序；**融合**（fused）kernel 把几个运算放在一起做，中间结果就不必写进显存。只要能用，SDPA 就用融合 kernel；否则它会退回到 **math** kernel，而且不给任何警告。
- en: |-
    <details><summary>Note: SDPA's four kernels</summary>
  zh: |-
    <details><summary>注：SDPA 的四种 kernel</summary>
- en: |-
    Kernel
  zh: |-
    kernel
- en: |-
    Stores the scores?
  zh: |-
    存分数吗？
- en: |-
    Runs on
  zh: |-
    适用范围
- en: |-
    flash
  zh: |-
    flash
- en: |-
    no
  zh: |-
    不存
- en: |-
    GPUs from the A100 and RTX 30 series on, in 16 bits, when all sequences are equally long; the CPU has its own
  zh: |-
    A100 和 RTX 30 系列及以后的 GPU，要求 16 位且所有序列等长；CPU 有自己的版本
- en: |-
    NVIDIA's own cuDNN
  zh: |-
    NVIDIA 自家的 cuDNN
- en: |-
    an H100 or B200, in 16 bits. There SDPA prefers it to flash
  zh: |-
    H100 或 B200，16 位精度。在这些卡上，SDPA 会优先选它而不是 flash
- en: |-
    memory-efficient
  zh: |-
    memory-efficient
- en: |-
    any GPU, also a T4 or V100, in fp32, and with padding
  zh: |-
    任何 GPU，包括 T4 或 V100；在 fp32 下、有填充（padding）时也能用
- en: |-
    math
  zh: |-
    math
- en: |-
    **yes**, in fp32
  zh: |-
    **存**，而且是 fp32
- en: |-
    anything: SDPA falls back to it, without a warning
  zh: |-
    任何情况：SDPA 会回退到它，而且没有警告
- en: |-
    Let's measure whole steps on [lesson 00](00_where_memory_goes.ipynb)'s **scale model**, with eager attention, the
    math kernel and a fused kernel.
  zh: |-
    我们在[第 00 课](00_where_memory_goes.ipynb)的**缩比模型**（scale model）上测完整的训练步，分别用 eager 注意力、math kernel 和融合 kernel。
- en: |-
    The fused kernel removes the scores, in dark red, and nothing else. The math
    kernel is as large as eager attention, so asking for `"sdpa"` does not prove that you got a fused kernel.
  zh: |-
    融合 kernel 去掉了深红色的分数，别的都没动。math kernel 和 eager 注意力一样大，所以指定了 `"sdpa"`，并不能证明你用上了融合 kernel。
- en: |-
    The scores are quadratic in the length. So the saving is not a fixed percentage.
  zh: |-
    分数随长度平方增长，所以省下的并不是一个固定的百分比。
- en: |-
    ### ★ Why do some people see no saving?
  zh: |-
    ### ★ 为什么有人发现一点也没省？
- en: |-
    Many people switch flash attention on, and nothing changes. Most of them have checkpointing on, and short sequences.
    To show that, we use a deeper scale model.
  zh: |-
    很多人打开 flash attention 之后毫无变化。他们大多开着梯度检查点，而且序列较短。为了演示这一点，我们用一个更深的缩比模型。
- en: |-
    With checkpointing, only one layer's scores exist at a time. On a short sequence those are small, and the step has
    its peak somewhere else: at the logits. Reducing a tensor that is not in memory at the peak saves nothing.
  zh: |-
    开了梯度检查点，同一时刻只有一层的分数存在。序列短时它们很小，峰值（peak）出现在别处：logits 那里。峰值时不在显存里的张量，再怎么减小也省不了显存。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    How can you take a softmax over scores that you never hold all at once? A weighted mean is one sum divided by
    another, and sums can be built a block at a time. One detail: to keep `exp` from overflowing, softmax subtracts the
    largest score first. We track the largest *so far*, and rescale both sums whenever it rises.
  zh: |-
    从不同时持有全部分数，怎么对它们做 softmax？加权平均是一个和除以另一个和，而求和可以一块一块地做。还有个细节：为了防止 `exp` 溢出，softmax 要先减去最大的分数。我们记下*到目前为止*的最大值，每当它变大，就把两个和都重新缩放一下。
- en: |-
    That is the idea of flash attention. It is exact, not an approximation, and it does the same arithmetic: a **FLOP**
    is one multiplication or addition. (Real kernels skip the blocks that are wholly masked, and work the scores out
    again in the backward pass.) On a GPU it is faster because each block stays in fast on-chip memory. **Memory becomes
    linear in the length; the work stays quadratic.**
  zh: |-
    这就是 flash attention 的思路。它是精确的，不是近似，运算量也一样：一个 **FLOP** 就是一次乘法或加法。（真正的 kernel 会跳过完全被遮住的块，并在反向传播时重算分数。）它在 GPU 上更快，是因为每一块都留在高速的片上存储里。**显存变成随长度线性增长，计算量仍是平方增长**。
- en: |-
    What it removes is lesson 05's quadratic term: a square for each head of each layer, and the backward pass's two or
    three more.
  zh: |-
    它去掉的是第 05 课的平方项：每层的每个头一个方阵，再加上反向传播多用的两三个。
- en: |-
    ### ★ Which kernel did I get?
  zh: |-
    ### ★ 我用上的是哪个 kernel？
- en: |-
    The setting tells you only what you asked for. PyTorch's profiler tells you what ran:
  zh: |-
    设置只能告诉你要求的是什么。PyTorch 的性能分析器（profiler）才能告诉你实际运行的是什么：
- en: |-
    If that name ends in `math`, you are paying for the scores. That is common on a T4 or V100, and in fp32. This model is
    in fp32, so expect that on any GPU. "In your own run" has the fix.
  zh: |-
    如果这个名字以 `math` 结尾，你就在为分数付出显存。这在 T4 或 V100 上，以及在 fp32 下都很常见。这个模型是 fp32 的，所以在任何 GPU 上都会如此。解决办法见“用到你自己的训练里”。
- en: |-
    <details><summary>Note: why does SDPA fall back there?</summary>
  zh: |-
    <details><summary>注：为什么 SDPA 在这些情况下会退回去？</summary>
- en: |-
    The flash kernel needs 16 bits and a newer card. So on a T4 or V100, or in fp32, only the memory-efficient kernel is
    left.
  zh: |-
    flash kernel 需要 16 位和较新的卡。所以在 T4 或 V100 上，或者在 fp32 下，就只剩 memory-efficient kernel 可用。
- en: |-
    Most models have **grouped-query attention**: several heads share one set of keys and values. Before torch 2.14, the
    memory-efficient kernel refuses shared keys. So the math kernel runs.
  zh: |-
    大多数模型都用**分组查询注意力**（grouped-query attention）：几个头共用一组 key 和 value。在 torch 2.14 之前，memory-efficient kernel 不接受共用的 key。于是运行的就是 math kernel。
- en: |-
    The fix is to copy the keys for every head. `measure` does that, and so does transformers for a padded batch.
  zh: |-
    解决办法是给每个头复制一份 key。`measure` 会这样做；batch 里有填充时，transformers 也会。
- en: |-
    QLoRA scripts meet the same trap on new cards, if they call `prepare_model_for_kbit_training` and leave autocast
    off. That makes attention fp32.
  zh: |-
    如果 QLoRA 脚本调用了 `prepare_model_for_kbit_training` 又没开 autocast，在新卡上也会掉进同一个坑，因为这样注意力就成了 fp32 的。
- en: |-
    ## ★ Scale up
  zh: |-
    ## ★ 放大到真实规模
- en: |-
    Here is the case's run. The post does not name its LoRA targets, so we take q and v.
  zh: |-
    下面是案例里的那次训练。原帖没说 LoRA 的目标模块，我们取 q 和 v。
- en: |-
    transformers uses SDPA by default, so the run very likely had a fused kernel already.
  zh: |-
    transformers 默认就用 SDPA，所以那次训练很可能早就用上了融合 kernel。
- en: |-
    ### Your turn
  zh: |-
    ### 轮到你了
- en: |-
    Start from "SDPA", with batch size 1 and checkpointing. From what length does eager attention take more than SDPA?
    Then set 4,096 tokens, switch checkpointing off and tick "Padded batch". What does that cost with `sdpa`, and with
    `flash_attention_2`, the `flash-attn` package?
  zh: |-
    从“SDPA”开始，把 batch size 设为 1，并打开梯度检查点。从多长开始，eager 注意力比 SDPA 占得多？然后设为 4,096 个 token，关掉梯度检查点，勾选“Padded batch”。用 `sdpa` 时这要多花多少？用 `flash_attention_2`，也就是 `flash-attn` 包呢？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    They begin to differ at about 4,096 tokens, where one layer's scores become as large as the logits. At 8,192 tokens
    eager attention takes 44.4 GiB and SDPA 29.8 GiB. Without checkpointing, padding takes SDPA from 41.2 GiB to 43.4
    GiB: sequences of unequal length need a mask, a square that every layer keeps. The package needs no mask, so it
    stays at 41.2 GiB.
  zh: |-
    两者从 4,096 个 token 左右开始拉开差距，这时一层的分数变得和 logits 一样大。8,192 个 token 时，eager 注意力占 44.4 GiB，SDPA 占 29.8 GiB。不开梯度检查点时，填充让 SDPA 从 41.2 GiB 涨到 43.4 GiB：长度不等的序列需要掩码，而掩码是每层都要保留的一个方阵。那个包不需要掩码，所以仍是 41.2 GiB。
- en: |-
    ## ★ Check the advice
  zh: |-
    ## ★ 检验论坛建议
- en: |-
    So they do not need the package. Whatever makes that step take three seconds, it is not attention. Lesson 09 closes
    the case.
  zh: |-
    所以他并不需要那个包。不管是什么让一步花了三秒，反正不是注意力。第 09 课会给这个案例结案。
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    SDPA
  zh: |-
    SDPA
- en: |-
    The `flash-attn` package
  zh: |-
    `flash-attn` 包
- en: |-
    transformers
  zh: |-
    transformers
- en: |-
    `from_pretrained(..., attn_implementation="sdpa")`, the default
  zh: |-
    `from_pretrained(..., attn_implementation="sdpa")`，默认值
- en: |-
    TRL
  zh: |-
    TRL
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    `flash_attn: sdpa` or `auto`
  zh: |-
    `flash_attn: sdpa` 或 `auto`
- en: |-
    `fa2`; without the package it only warns
  zh: |-
    `fa2`；没装这个包时只会给出警告
- en: |-
    Check with the profiler, as above. Or turn the fallback into an error, by training inside this block:
  zh: |-
    像上面那样用 profiler 检查。或者把训练放进下面这个代码块里，让回退直接变成报错：
- en: |-
    If you get the math kernel, use torch 2.14 or later. With an older torch and transformers 5, this is the fix:
  zh: |-
    如果得到的是 math kernel，请用 torch 2.14 或更新的版本。如果是旧版 torch 加 transformers 5，可以这样解决：
- en: |-
    <details><summary>Note: if <code>flash-attn</code> will not build</summary>
  zh: |-
    <details><summary>注：如果 <code>flash-attn</code> 编译不过</summary>
- en: |-
    1. Use SDPA, and check the kernel. Most runs can stop here.
    2. Check the card. FlashAttention-2 needs compute capability 8 or more; no build will make it run on a T4 or V100.
    3. Take a ready-built wheel from the releases of `Dao-AILab/flash-attention` on GitHub. Its name gives the versions
       of CUDA, torch and Python, and the C++ ABI, and all four must match yours. For the newest torch there may be none
       yet.
    4. To compile, install `ninja`, then run `MAX_JOBS=4 pip install flash-attn --no-build-isolation`. Without that
       limit, the build can use up the machine's RAM.
  zh: |-
    1. 用 SDPA，并确认 kernel。大多数训练到这一步就够了。
    2. 查显卡。FlashAttention-2 要求算力版本（compute capability）不低于 8；在 T4 或 V100 上怎么编译都跑不了。
    3. 到 GitHub 上 `Dao-AILab/flash-attention` 的 releases 里找编译好的 wheel。文件名标明了 CUDA、torch、Python 的版本和 C++ ABI，四项都必须与你的环境一致。最新的 torch 可能还没有对应的 wheel。
    4. 要自己编译，先装 `ninja`，再运行 `MAX_JOBS=4 pip install flash-attn --no-build-isolation`。不加这个限制，编译可能会耗尽机器的内存。
- en: |-
    Older posts suggest `xformers`. SDPA's memory-efficient kernel came from that library, so you have it already.
  zh: |-
    老帖子会推荐 `xformers`。SDPA 的 memory-efficient kernel 就来自那个库，所以你已经有了。
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. Flash attention gives the **same result** without storing the scores. It removes the quadratic term of memory,
       and nothing else.
    2. Its saving is **no fixed percentage**: near zero on short sequences with checkpointing, and most of the peak on
       long ones.
    3. PyTorch has it built in, but falls back to the math kernel without a warning. **Check which kernel ran.**
  zh: |-
    1. flash attention 不存分数也能得到**同样的结果**。它去掉的是显存的平方项，仅此而已。
    2. 它省下的**不是固定的百分比**：序列短又开了梯度检查点时几乎为零，序列长时则是峰值的大半。
    3. PyTorch 内置了它，但会悄悄回退到 math kernel，没有警告。**要查实际运行的是哪个 kernel**。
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
    <details><summary>Does flash attention change what the model learns?</summary>
  zh: |-
    <details><summary>flash attention 会改变模型学到的东西吗？</summary>
- en: |-
    No. It computes the same result, apart from rounding.
  zh: |-
    不会。除了舍入误差，它算出的结果完全相同。
- en: |-
    <details><summary>You install <code>flash-attn</code>, and neither the memory nor the speed changes. Name two likely reasons.</summary>
  zh: |-
    <details><summary>装了 <code>flash-attn</code>，显存和速度却都没变。说出两个可能的原因。</summary>
- en: |-
    SDPA was already using a fused kernel. Or the sequences are short, so the scores were small.
  zh: |-
    SDPA 本来就在用融合 kernel。或者序列较短，分数本来就小。
- en: |-
    <details><summary>With a fused kernel, you double the length. What happens to attention's memory, and to its FLOPs?</summary>
  zh: |-
    <details><summary>用融合 kernel 时把长度翻倍，注意力的显存和 FLOPs 各会怎样？</summary>
- en: |-
    The memory doubles. The FLOPs grow four times.
  zh: |-
    显存翻倍，FLOPs 变成四倍。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Dao et al. (2022): FlashAttention, the authors'
      repository](https://github.com/Dao-AILab/flash-attention/blob/002cce0a1068f8c07dfccb5a1d232b9a3276947c/README.md).
      Links to the papers, and the GPUs and number formats that FlashAttention supports.
    - [PyTorch:
      scaled_dot_product_attention](https://pytorch.org/docs/stable/generated/torch.nn.functional.scaled_dot_product_attention.html).
      Attention written as plain code, and the faster versions that PyTorch can choose.
    - [NVIDIA: online softmax, the paper's
      code](https://github.com/NVIDIA/online-softmax/blob/f4c607fa358789d988b1ff346393c483b457e230/online_softmax_benchmark.cu).
      CUDA code that finds softmax's maximum and sum in one pass.
  zh: |-
    - [Dao et al. (2022): FlashAttention，作者的代码仓库](https://github.com/Dao-AILab/flash-attention/blob/002cce0a1068f8c07dfccb5a1d232b9a3276947c/README.md)。论文链接，以及 FlashAttention 支持的 GPU 和数值格式。
    - [PyTorch: scaled_dot_product_attention](https://pytorch.org/docs/stable/generated/torch.nn.functional.scaled_dot_product_attention.html)。用普通代码写出的注意力，以及 PyTorch 可以选用的更快版本。
    - [NVIDIA: online softmax，论文代码](https://github.com/NVIDIA/online-softmax/blob/f4c607fa358789d988b1ff346393c483b457e230/online_softmax_benchmark.cu)。一遍扫描就求出 softmax 的最大值与和的 CUDA 代码。
- en: |-
    **Lab:** [write tiled attention under a memory cap](../labs/06_flash_attention_lab.ipynb)
  zh: |-
    **实验**：[在显存上限之内写出分块注意力](../labs/06_flash_attention_lab.ipynb)
- en: |-
    **Next:** [07 · What can you recompute?](07_recompute.ipynb)
  zh: |-
    **下一课**：[07 · 哪些东西可以重算？](07_recompute.ipynb)
