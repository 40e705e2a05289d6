format: 1
passages:
- en: |-
    # Forum advice, checked
  zh: |-
    # 论坛建议，逐条检验
- en: |-
    What people say when a fine-tune runs out of memory or is slow, and what happened when we tried it. Each verdict is
    worked out in a lesson that you can run yourself, without a GPU. The advice is retold, not quoted.
  zh: |-
    微调时显存不足（out of memory，OOM）或速度太慢，大家都会给些什么建议？我们照着试了，结果又如何？每条结论都出自某一课，你可以自己运行，不需要 GPU。这些建议都是转述，不是原话。
- en: |-
    - *Measured* is a real training step of the small model, SmolLM2-135M, on a CPU. Its bytes and FLOPs carry over to a
      GPU; its seconds do not. The *scale model* is that model cut to a few layers and a smaller vocabulary. Lesson {0}'s
      *narrow model* is Llama-2-7B's shape at {1}/{2} of the width, with random weights.
    - *Estimated* comes from formulas that are checked against runs from real GPUs, and *published* is such a run.
    - A *dry run* is the real training code on tensors without data. *Modelled* is a model of PyTorch's allocator.
  zh: |-
    - *实测*（measured）是小模型 SmolLM2-135M 在 CPU 上真实运行的一个训练步。它的字节数和 FLOPs 对 GPU 同样成立，秒数则不然。*缩比模型*（scale model）是把这个模型裁到只剩几层、词表（vocabulary）也更小。第 {0} 课的*窄模型*采用 Llama-2-7B 的结构，宽度只有 {1}/{2}，权重随机。
    - *估算*（estimated）来自公式，这些公式用真实 GPU 上的训练记录核对过；*公开数据*（published）就是这样的记录。
    - *空跑*（dry run）是在没有数据的张量上运行真实的训练代码。*模拟*（modelled）来自对 PyTorch 分配器（allocator）的模拟。
- en: |-
    For your own run, `vramlab doctor` reads your config and your error. The [glossary](glossary.md) has the terms.
  zh: |-
    至于你自己的训练，`vramlab doctor` 可以读你的配置和报错。术语见[术语表](glossary.md)。
- en: |-
    Advice
  zh: |-
    建议
- en: |-
    Verdict
  zh: |-
    结论
- en: |-
    The number behind it
  zh: |-
    背后的数字
- en: |-
    Lesson
  zh: |-
    课
- en: |-
    7B is {0} GB, so {1} GB is plenty.
  zh: |-
    7B 才 {0} GB，{1} GB 绰绰有余。
- en: |-
    **false**
  zh: |-
    **不成立**
- en: |-
    Llama-2-7B's weights are {0} GB ({1} GiB). Training them all takes {2} GiB in fp32. Even LoRA takes {3} GiB (estimated).
  zh: |-
    Llama-2-7B 的权重是 {0} GB（{1} GiB）。在 fp32 下全部拿来训练要 {2} GiB。即使用 LoRA 也要 {3} GiB（估算）。
- en: |-
    Batch size {0} always fits.
  zh: |-
    batch size 为 {0} 总能放得下。
- en: |-
    Llama-2-7B with LoRA on every matrix and no checkpointing takes {0} GiB for one sequence of {1} tokens (estimated), on a card with {2} GiB. Memory depends on the tokens in the batch.
  zh: |-
    Llama-2-7B 给每个矩阵都加 LoRA、不开梯度检查点（gradient checkpointing）时，一条 {1} 个 token 的序列就要 {0} GiB（估算），而卡上只有 {2} GiB。显存（GPU memory）取决于 batch 里的 token 数。
- en: |-
    bf16=True makes the model 16-bit.
  zh: |-
    bf16=True 会把模型变成 16 位。
- en: |-
    The weights of the scale model took {0} MiB without autocast and {1} MiB with it (measured). That is the plain Trainer: DeepSpeed and LLaMA-Factory cast the model themselves.
  zh: |-
    缩比模型的权重，不开 autocast 占 {0} MiB，开了占 {1} MiB（实测）。这说的是原生的 Trainer：DeepSpeed 和 LLaMA-Factory 会自己转换模型的类型。
- en: |-
    Mixed precision halves memory.
  zh: |-
    混合精度能让显存减半。
- en: |-
    It took {0}% of the fp32 peak on a short step of the scale model (measured), {1}% on a long one (a dry run: counted, not computed) and {2}% for Llama-2-7B in full (estimated). Its purpose is speed: GPUs multiply much faster in {3} bits.
  zh: |-
    与 fp32 的峰值（peak）相比，缩比模型的短序列训练步是 {0}%（实测），长序列是 {1}%（空跑：只计数，不计算），Llama-2-7B 全量微调（full fine-tuning）是 {2}%（估算）。它的目的是提速：GPU 做 {3} 位乘法要快得多。
- en: |-
    The RTX {0} has no bf16.
  zh: |-
    RTX {0} 不支持 bf16。
- en: |-
    bf16 needs NVIDIA's generation number, the compute capability, to be {0} or more. The {1}'s is {2} (published). The cards here that lack it: T4, V100-16GB, V100-32GB.
  zh: |-
    bf16 要求 NVIDIA 的代际编号，即算力版本（compute capability），不低于 {0}。{1} 的是 {2}（公开数据）。这里不支持它的卡有：T4、V100-16GB、V100-32GB。
- en: |-
    bf16 is faster than fp16.
  zh: |-
    bf16 比 fp16 快。
- en: |-
    **not settled here**
  zh: |-
    **这里无法定论**
- en: |-
    Both types move the same bytes, and the cards that have bf16 are rated the same for both, so we expect no difference. On a T4, which only emulates bf16, a step takes about {0} times as long in it (estimated). To settle it, time {1} steps each way on your card. Choose bf16 for its range.
  zh: |-
    两种类型搬运的字节数相同，支持 bf16 的卡对两者的标称算力也相同，所以预计没有差别。T4 只能模拟 bf16，用它时一步的耗时约为 {0} 倍（估算）。想要定论，就在你的卡上各跑 {1} 步并计时。选 bf16 是因为它范围大。
- en: |-
    Training 32B in full takes {0} GB.
  zh: |-
    全量训练 32B 要 {0} GB。
- en: |-
    **depends**
  zh: |-
    **看情况**
- en: |-
    That depends on the dtype. All in bf16, at {0} bytes per parameter, it takes {1} GB ({2} GiB). In mixed precision, as it is usually done, it takes {3} GiB. Even bf16 with plain SGD takes {4} GiB (estimated).
  zh: |-
    取决于 dtype。全用 bf16，每个参数 {0} 字节，要 {1} GB（{2} GiB）。按通常的做法用混合精度（mixed precision），要 {3} GiB。即使是 bf16 加普通的 SGD，也要 {4} GiB（估算）。
- en: |-
    A smaller optimizer rescues a LoRA run.
  zh: |-
    换个更小的优化器就能救活 LoRA 训练。
- en: |-
    For Qwen2.5-32B, with LoRA's usual small adapters, 8-bit AdamW frees {0} MiB of {1} GiB (estimated). It is a fix for full fine-tuning, where it saved the scale model {2}% (measured).
  zh: |-
    对 Qwen2.5-32B，用 LoRA 常见的小适配器（adapter）时，8 位 AdamW 只能从 {1} GiB 里省出 {0} MiB（估算）。它是给全量微调用的，在那里它为缩比模型省了 {2}%（实测）。
- en: |-
    Lower the rank to fit.
  zh: |-
    把秩调低就放得下了。
- en: |-
    That depends on where you start. For Qwen2.5-32B, rank {0} to rank {1} on q and v frees {2} MiB of {3} GiB. Rank {4} to rank {5} on all linear layers frees {6} GiB (estimated).
  zh: |-
    取决于起点。对 Qwen2.5-32B，q 和 v 上的秩从 {0} 降到 {1}，只能从 {3} GiB 里省出 {2} MiB。所有线性层上的秩从 {4} 降到 {5}，能省 {6} GiB（估算）。
- en: |-
    Lower alpha to fit.
  zh: |-
    把 alpha 调低就放得下了。
- en: |-
    SmolLM2-135M had {0} bytes of parameters with alpha {1}, and {2} with alpha {3} (measured, CPU). It is one multiplier.
  zh: |-
    SmolLM2-135M 的参数，在 alpha 为 {1} 时是 {0} 字节，在 alpha 为 {3} 时是 {2} 字节（实测，CPU）。它只是一个乘数。
- en: |-
    Put LoRA only on q and v to save memory.
  zh: |-
    只给 q 和 v 加 LoRA 可以省显存。
- en: |-
    That depends on checkpointing. For Llama-2-7B at {0} tokens and rank {1}, it saves {2}% without checkpointing and {3}% with it (estimated).
  zh: |-
    取决于梯度检查点。对 Llama-2-7B，{0} 个 token、秩为 {1} 时，不开梯度检查点能省 {2}%，开了则省 {3}%（估算）。
- en: |-
    LoRA takes {0} to {1}% of the memory of full fine-tuning.
  zh: |-
    LoRA 的显存是全量微调的 {0} 到 {1}%。
- en: |-
    That depends on the activations, which LoRA keeps. For Llama-2-7B at {0} tokens, against full fine-tuning in mixed precision, it is {1}% with checkpointing and {2}% without (estimated). For SmolLM2-135M in fp32 it was {3}% (measured).
  zh: |-
    取决于激活值（activations），LoRA 省不掉它。对 Llama-2-7B，{0} 个 token 时，与混合精度的全量微调相比，开梯度检查点是 {1}%，不开是 {2}%（估算）。对 fp32 的 SmolLM2-135M 则是 {3}%（实测）。
- en: |-
    Train only the last layers to save memory.
  zh: |-
    只训练最后几层可以省显存。
- en: |-
    That depends on checkpointing, which removes the same activations. Without it, LoRA on the last {0} layers saved SmolLM2-135M {1}% (measured). For Llama-2-7B it saves {2}% without checkpointing and {3}% with it (estimated). It also changes what the model can learn.
  zh: |-
    取决于梯度检查点，它去掉的是同一批激活值。不开它时，只在最后 {0} 层加 LoRA，为 SmolLM2-135M 省了 {1}%（实测）。对 Llama-2-7B，不开梯度检查点能省 {2}%，开了则省 {3}%（估算）。这样做也会改变模型能学到的东西。
- en: |-
    Switch on use_llama_pro to save memory.
  zh: |-
    打开 use_llama_pro 可以省显存。
- en: |-
    LLaMA Pro adds new layers to a model and trains only those. LLaMA-Factory's flag adds nothing: it only limits training to {0} evenly spaced layers. For Qwen2.5-32B with LoRA and checkpointing, even the last {1} layers would save only {2}% (estimated), because the frozen weights stay.
  zh: |-
    LLaMA Pro 给模型添加新的层，并且只训练这些层。LLaMA-Factory 的这个开关什么也不添加：它只是把训练限制在 {0} 个等间隔的层上。对开了梯度检查点的 Qwen2.5-32B LoRA，即使只训练最后 {1} 层，也只能省 {2}%（估算），因为冻结的权重还在。
- en: |-
    Loading the weights in {0} bits saves {1}% of the memory.
  zh: |-
    以 {0} 位加载权重能省 {1}% 的显存。
- en: |-
    That depends on the weights' share of the peak. For Llama-2-7B it saves {0}% at {1} tokens with checkpointing, and {2}% at {3} without. There, int8's extra activations cancel most of the saving (estimated).
  zh: |-
    取决于权重在峰值中的占比。对 Llama-2-7B，{1} 个 token、开梯度检查点时能省 {0}%，{3} 个 token、不开时能省 {2}%。在后一种情况下，int8 多出来的激活值抵消了大部分节省（估算）。
- en: |-
    With QLoRA, 7B reaches 8K tokens on {0} GB.
  zh: |-
    用 QLoRA，7B 在 {0} GB 上能跑到 8K 个 token。
- en: |-
    That depends on the vocabulary. With checkpointing, Llama-2-7B takes {0} GiB and Qwen2.5-7B {1} GiB of the card's {2} GiB, which is tight (estimated). {3} GiB of Qwen's is logits, and lesson {4} removes those.
  zh: |-
    取决于词表。开梯度检查点时，Llama-2-7B 要 {0} GiB，Qwen2.5-7B 要 {1} GiB，而卡上有 {2} GiB，属于临界（估算）。Qwen 的占用里有 {3} GiB 是 logits，第 {4} 课会把它去掉。
- en: |-
    QLoRA is faster.
  zh: |-
    QLoRA 更快。
- en: |-
    In {0} pairs of runs on a T4, QLoRA took {1} to {2} times as long (published). It does the same products, and must unpack each matrix first. Those runs also did some arithmetic in fp32, so on your card the gap may be much smaller.
  zh: |-
    在 T4 上的 {0} 组对照里，QLoRA 的耗时是 {1} 到 {2} 倍（公开数据）。它要做同样的矩阵乘法，还得先还原每个矩阵。那些训练还有一部分运算是 fp32 的，所以在你的卡上差距可能小得多。
- en: |-
    Twice the length takes twice (or four times) the memory.
  zh: |-
    长度翻倍，显存就翻倍（或者变成四倍）。
- en: |-
    That depends on whether the weights, the activations or attention's scores are largest. Doubling took {0} times in the scale model with eager attention (measured). For Llama-2-7B it takes {1} times with SDPA and checkpointing, from {2} tokens, and {3} times with neither, from {4} (estimated).
  zh: |-
    取决于权重、激活值和注意力分数（attention scores）哪个最大。缩比模型用 eager 注意力时，长度翻倍后是 {0} 倍（实测）。对 Llama-2-7B，用 SDPA 加梯度检查点、从 {2} 个 token 起翻倍是 {1} 倍；两者都不用、从 {4} 个起翻倍是 {3} 倍（估算）。
- en: |-
    The KV cache is the killer.
  zh: |-
    KV cache 才是罪魁祸首。
- en: |-
    Left on, it was {0}% of the size of SmolLM2-135M's activations (measured). For Llama-2-7B at {1} tokens it is {2} GiB, beside {3} GiB of activations (estimated). It matters when generating.
  zh: |-
    不关它时，它的大小是 SmolLM2-135M 激活值的 {0}%（实测）。对 Llama-2-7B，{1} 个 token 时它占 {2} GiB，而激活值占 {3} GiB（估算）。它在生成时才要紧。
- en: |-
    A sliding window saves memory on long sequences.
  zh: |-
    滑动窗口（sliding window）能在长序列上省显存。
- en: |-
    Mistral-7B at {0} tokens with SDPA takes {1} GiB with the window and {2} GiB without (estimated). The activations stay, and the window needs a square mask.
  zh: |-
    Mistral-7B 用 SDPA 跑 {0} 个 token，有窗口要 {1} GiB，没有窗口要 {2} GiB（估算）。激活值还在，而窗口还需要一个方形掩码（mask）。
- en: |-
    Split long texts into chunks to save memory.
  zh: |-
    把长文本切成几段可以省显存。
- en: |-
    That depends on whether the chunks share a batch. For Llama-2-7B, with LoRA on q and v, one sequence of {0} tokens takes {1} GiB. Its four chunks take {2} GiB one at a time, and {3} GiB as one batch (estimated, SDPA). Either way the model no longer sees across the cuts.
  zh: |-
    取决于这几段是否在同一个 batch 里。对 q 和 v 上加 LoRA 的 Llama-2-7B，一条 {0} 个 token 的序列要 {1} GiB。切成四段后，逐段跑要 {2} GiB，放在一个 batch 里要 {3} GiB（估算，SDPA）。不管哪种，模型都看不到切口另一边的内容了。
- en: |-
    The position embeddings or the attention mask fill the card.
  zh: |-
    显存是被位置编码或注意力掩码占满的。
- en: |-
    At {0} tokens the position embeddings took {1} MiB and eager attention's mask {2} MiB (measured). All layers share both. The scores took {3} MiB (measured).
  zh: |-
    {0} 个 token 时，位置编码占 {1} MiB，eager 注意力的掩码占 {2} MiB（实测）。两者都由所有层共用。注意力分数则占 {3} MiB（实测）。
- en: |-
    Flash attention saves {0}% of the memory.
  zh: |-
    flash attention 能省 {0}% 的显存。
- en: |-
    That depends on length and checkpointing. Against eager attention it saved the scale model {0}% at {1} tokens, and {2}% at {3} with checkpointing (measured); for Qwen2.5-7B, {4}% on {5} × {6} tokens without, and {7}% on one sequence of {8} with it (estimated).
  zh: |-
    取决于长度和梯度检查点。与 eager 注意力相比，缩比模型在 {1} 个 token 时省了 {0}%，在 {3} 个 token 且开梯度检查点时省了 {2}%（实测）；对 Qwen2.5-7B，不开检查点、{5} × {6} 个 token 时省 {4}%，开检查点、一条 {8} 个 token 的序列时省 {7}%（估算）。
- en: |-
    Attention is the bottleneck at {0} tokens.
  zh: |-
    {0} 个 token 时，瓶颈是注意力。
- en: |-
    It is {0}% of Qwen2.5-7B's forward FLOPs there, and {1}% at {2} tokens (formula). Eager attention also takes time to read and write its scores, which FLOPs do not show.
  zh: |-
    在这个长度下，它占 Qwen2.5-7B 前向 FLOPs 的 {0}%，{2} 个 token 时占 {1}%（公式）。eager 注意力读写分数还要花时间，这在 FLOPs 里体现不出来。
- en: |-
    You must build flash-attn.
  zh: |-
    必须编译 flash-attn。
- en: |-
    Qwen2.5-7B on {0} × {1} tokens takes {2} GiB with PyTorch's own kernel and {3} GiB with the package (estimated). The package helps on long sequences that need a mask.
  zh: |-
    Qwen2.5-7B 跑 {0} × {1} 个 token，用 PyTorch 自带的 kernel 要 {2} GiB，用这个包要 {3} GiB（估算）。它在需要掩码的长序列上才有帮助。
- en: |-
    flash_attn: auto means flash attention.
  zh: |-
    flash_attn: auto 就是 flash attention。
- en: |-
    That depends on the card. LLaMA-Factory's auto leaves the choice to transformers, which picks SDPA: a fused kernel on an A6000, but for Qwen2.5-7B on a V100 the math kernel, with {0} GiB of scores at {1} tokens (estimated).
  zh: |-
    取决于显卡。LLaMA-Factory 的 auto 把选择交给 transformers，后者会选 SDPA：在 A6000 上是融合 kernel，但 Qwen2.5-7B 在 V100 上得到的是 math kernel，{1} 个 token 时分数要占 {0} GiB（估算）。
- en: |-
    Checkpointing is faster.
  zh: |-
    开梯度检查点更快。
- en: |-
    SmolLM2-135M's LoRA step took {0}% more FLOPs (measured). A step of Qwen2.5-7B on an A6000 would take {1}% longer (estimated). Switch it on when you need the memory.
  zh: |-
    SmolLM2-135M 的一步 LoRA 多花了 {0}% 的 FLOPs（实测）。Qwen2.5-7B 在 A6000 上的一步会多花 {1}% 的时间（估算）。缺显存时再开它。
- en: |-
    If a long sequence does not fit, use accumulation.
  zh: |-
    长序列放不下，就用梯度累积（gradient accumulation）。
- en: |-
    Qwen2.5-7B on one sequence of {0} tokens takes {1} GiB, and {2} GiB with accumulation (estimated). It splits a batch between its sequences, and cannot split a sequence.
  zh: |-
    Qwen2.5-7B 跑一条 {0} 个 token 的序列要 {1} GiB，加上梯度累积要 {2} GiB（估算）。它是按序列把 batch 拆开，拆不了一条序列。
- en: |-
    A 270M model fits anywhere.
  zh: |-
    270M 的模型哪儿都放得下。
- en: |-
    On {0} sequences of {1} tokens, gemma-3-270m's logits take {2} GiB, more than a T4 has. With a chunked loss the peak is {3} GiB (estimated).
  zh: |-
    {0} 条 {1} 个 token 的序列，gemma-3-270m 的 logits 要占 {2} GiB，超过了 T4 的容量。用分块损失（chunked loss），峰值是 {3} GiB（估算）。
- en: |-
    Accumulation eats memory.
  zh: |-
    梯度累积很吃显存。
- en: |-
    That depends on what trains. From {0} on, the gradients stay in memory beside the next micro-batch's activations. For the scale model under LoRA, {1} took {2} MiB, {3} took {4} MiB, {5} took {6} MiB (measured). For Llama-2-7B in full, {7} takes {8} GiB, {9} takes {10} GiB and {11} takes {12} GiB (estimated).
  zh: |-
    取决于训练哪些参数。从累积 {0} 步起，梯度会与下一个 micro-batch 的激活值同时留在显存里。缩比模型用 LoRA 时，累积 {1} 步占 {2} MiB，{3} 步占 {4} MiB，{5} 步占 {6} MiB（实测）。Llama-2-7B 全量微调时，{7} 步要 {8} GiB，{9} 步要 {10} GiB，{11} 步要 {12} GiB（估算）。
- en: |-
    Change use_reentrant to save memory.
  zh: |-
    改 use_reentrant 可以省显存。
- en: |-
    SmolLM2-135M's step took {0} and {1} MiB with True and False (measured). That argument chooses between two kinds of checkpointing, and is about getting your gradients: leave it False.
  zh: |-
    SmolLM2-135M 的一步，取 True 和 False 时分别占 {0} 和 {1} MiB（实测）。这个参数是在两种梯度检查点之间做选择，关系到你能不能拿到梯度：保持 False 就好。
- en: |-
    Checkpointing is faster, because it allows a larger batch.
  zh: |-
    梯度检查点更快，因为它允许更大的 batch。
- en: |-
    That depends on whether batch {0} kept the card busy. For Qwen2.5-7B on an A6000, batch {1} with checkpointing has {2} times the speed of batch {3} without it at {4} tokens, and {5} times at {6} (estimated). But at {7} tokens, batch {8} fits without it too.
  zh: |-
    取决于 batch 为 {0} 时显卡是否已经够忙。对 A6000 上的 Qwen2.5-7B，开检查点、batch 为 {1}，与不开、batch 为 {3} 相比，{4} 个 token 时速度是 {2} 倍，{6} 个时是 {5} 倍（估算）。不过在 {7} 个 token 时，不开它 batch 为 {8} 也放得下。
- en: |-
    A paged optimizer or offload makes checkpointing faster.
  zh: |-
    分页优化器或卸载（offload）能让梯度检查点变快。
- en: |-
    Both move the optimizer's state, and neither changes what is recomputed. With checkpointing, a step of Llama-2-7B in full takes {0} s, and {1} s with the optimizer offloaded (estimated). Paging moves data over the same slow link, whenever it moves any.
  zh: |-
    两者挪的都是优化器状态（optimizer state），都不改变要重算的内容。开梯度检查点时，Llama-2-7B 全量微调一步要 {0} 秒，卸载优化器后要 {1} 秒（估算）。分页只要搬数据，走的也是同一条慢速通道。
- en: |-
    8-bit weights are a faster way to save memory than checkpointing.
  zh: |-
    要省显存，8 位权重比梯度检查点更快。
- en: |-
    They reduce different components. Qwen2.5-7B takes {0} GiB with neither, {1} GiB in int8 and {2} GiB with checkpointing (estimated). int8 halves the weights but adds activations. We have no int8 timings from a GPU. To settle it, time {3} steps each way on your card.
  zh: |-
    它们减少的是不同的部分。Qwen2.5-7B 两者都不用时要 {0} GiB，用 int8 要 {1} GiB，开梯度检查点要 {2} GiB（估算）。int8 让权重减半，却会增加激活值。我们没有 GPU 上 int8 的计时数据。想要定论，就在你的卡上各跑 {3} 步并计时。
- en: |-
    Two {0} GB cards make {1}.
  zh: |-
    两张 {0} GB 的卡就是 {1} GB。
- en: |-
    Llama-3-8B with LoRA takes {0} GiB on one card, and {1} GiB on each of two. Even ZeRO-3 leaves {2} GiB on each (estimated), because it does not divide activations.
  zh: |-
    Llama-3-8B 用 LoRA，单卡要 {0} GiB，两张卡则每张要 {1} GiB。即使用 ZeRO-3，每张仍要 {2} GiB（估算），因为它不分摊激活值。
- en: |-
    ZeRO-2 helps LoRA on one GPU.
  zh: |-
    ZeRO-2 对单卡 LoRA 有帮助。
- en: |-
    The scale model took {0} MiB without it and {1} MiB with it (measured). ZeRO-2 shards gradients and optimizer state among GPUs. LoRA has little of either, and there is one GPU.
  zh: |-
    缩比模型不用它占 {0} MiB，用了占 {1} MiB（实测）。ZeRO-2 是在多张 GPU 之间对梯度和优化器状态分片（sharding）。LoRA 的这两样都很少，何况只有一张 GPU。
- en: |-
    Offload is free.
  zh: |-
    卸载没有代价。
- en: |-
    For Llama-2-7B in full it takes {0} GiB of host RAM. In every step {1} GiB cross PCIe, and the CPU makes the update: {2} s per step in place of {3} (estimated).
  zh: |-
    Llama-2-7B 全量微调时，它要占 {0} GiB 主机内存。每一步有 {1} GiB 经过 PCIe，更新还得由 CPU 来做：每步 {2} 秒，而不是 {3} 秒（估算）。
- en: |-
    DeepSpeed makes one card faster.
  zh: |-
    DeepSpeed 能让单卡变快。
- en: |-
    That depends on what else it changes. ZeRO removes no arithmetic: a LoRA step of Llama-2-7B in bf16 takes {0} s without it and {1} s with it, because it also casts the adapters to bf16. And a DeepSpeed config often switches bf16 on, and in fp32 that step took {2} s (estimated). You get the same gain without DeepSpeed.
  zh: |-
    取决于它还顺带改了什么。ZeRO 不减少任何计算：bf16 的 Llama-2-7B 跑一步 LoRA，不用它要 {0} 秒，用了要 {1} 秒，这是因为它把适配器也转成了 bf16。而且 DeepSpeed 的配置常常会打开 bf16，这一步在 fp32 下要 {2} 秒（估算）。不用 DeepSpeed 也能得到同样的收益。
- en: |-
    Four sequences of {0} tokens at 7B should take {1} s on an A6000.
  zh: |-
    7B 模型跑四条 {0} 个 token 的序列，在 A6000 上应该只要 {1} 秒。
- en: |-
    At an MFU of {0}% that LoRA step would take {1} s, so {2} s needs an MFU of {3}%. None of our published runs comes near that. A healthy run takes {4} to {5} s (estimated).
  zh: |-
    MFU 为 {0}% 时，这一步 LoRA 要 {1} 秒，所以 {2} 秒需要 {3}% 的 MFU。我们收集的公开记录都远远达不到。正常的训练要 {4} 到 {5} 秒（估算）。
- en: |-
    A bigger batch is faster.
  zh: |-
    batch 越大越快。
- en: |-
    That depends on whether the card is already busy. From batch {0} to {1}, the tokens per second grow {2} times with sequences of {3} tokens, and {4} times with sequences of {5} (estimated, Qwen2.5-7B).
  zh: |-
    取决于显卡是否已经够忙。batch 从 {0} 加到 {1}，序列长 {3} 个 token 时每秒处理的 token 数变成 {2} 倍，长 {5} 个时变成 {4} 倍（估算，Qwen2.5-7B）。
- en: |-
    Use more data workers.
  zh: |-
    多开几个数据加载 worker。
- en: |-
    That depends on the wait. From a simulated slow drive, a worker cut it from {0} to {1} ms per step. Tokenizing in the loop, the wait was only {2} ms, beside {3} ms of computing (measured, CPU).
  zh: |-
    取决于等待时间。从模拟的慢速磁盘读数据时，一个 worker 把每步的等待从 {0} 毫秒降到了 {1} 毫秒。只是在循环里分词的话，等待只有 {2} 毫秒，而计算要 {3} 毫秒（实测，CPU）。
- en: |-
    torch.compile gives {0}%.
  zh: |-
    torch.compile 能提速 {0}%。
- en: |-
    The scale model kept {0}% fewer bytes for the backward pass, and a step took {1} s in place of {2}, after {3} s for the first (measured, CPU). Only your card can tell its own gain: time {4} steps each way, after the compiling is over.
  zh: |-
    缩比模型为反向传播保留的字节少了 {0}%，一步从 {2} 秒变成 {1} 秒，但第一步花了 {3} 秒（实测，CPU）。你的卡能快多少，只有它自己知道：等编译结束后，各跑 {4} 步并计时。
- en: |-
    Twice the rank is twice the compute.
  zh: |-
    秩翻倍，计算量就翻倍。
- en: |-
    For Llama-3-8B, on all linear layers, rank {0} takes {1}% more FLOPs than rank {2}, and rank {3} takes {4}% more (estimated).
  zh: |-
    对 Llama-3-8B，加在所有线性层上时，秩 {0} 比秩 {2} 多 {1}% 的 FLOPs，秩 {3} 则多 {4}%（估算）。
- en: |-
    Use pin_memory to feed the GPU faster.
  zh: |-
    用 pin_memory 可以更快地给 GPU 喂数据。
- en: |-
    It speeds up the copy to the card, and a batch of text is {0} MiB: {1} microseconds at PCIe's published rate. It matters for images.
  zh: |-
    它加快的是往卡上复制的速度，而一个文本 batch 只有 {0} MiB：按 PCIe 的标称速率只要 {1} 微秒。处理图像时它才重要。
- en: |-
    cutoff_len reserves memory.
  zh: |-
    cutoff_len 会预留显存。
- en: |-
    In SmolLM2-135M, the same sample took {0} MiB with a cutoff of {1}, and {2} MiB with {3} (measured). Only with packing, or padding="max_length", does every sequence grow to the cutoff.
  zh: |-
    在 SmolLM2-135M 上，同一条样本在截断长度（cutoff）为 {1} 时占 {0} MiB，为 {3} 时占 {2} MiB（实测）。只有用了打包（packing）或 padding="max_length"，每条序列才会变得和截断长度一样长。
- en: |-
    Packing is free speed.
  zh: |-
    打包是白捡的提速。
- en: |-
    That depends on your padding. For a set of short instructions at batch {0}, it removes {1}% of the work. At batch {2} it helps only if the samples are too short to keep the card busy. It is not free: an epoch had {3} updates in place of {4}. And unless their boundaries are marked, packed texts see each other and the loss is wrong: {5}, not {6} (measured).
  zh: |-
    取决于你的填充（padding）有多少。对一组短指令数据，batch 为 {0} 时它能省掉 {1}% 的工作量。batch 为 {2} 时，只有样本短到喂不饱显卡，它才有用。它也不是白捡的：一个 epoch 的更新次数从 {4} 变成了 {3}。而且如果不标出边界，打包的文本会互相看见，损失就是错的：得到 {5}，而不是 {6}（实测）。
- en: |-
    max_split_size_mb:{0} cuts large tensors into pieces of {1} MB.
  zh: |-
    max_split_size_mb:{0} 会把大张量切成 {1} MB 的小块。
- en: |-
    With it, the largest block was still {0} GiB. It keeps large cached blocks whole, which can help: Llama-3-8B at {1} tokens needed {2} GiB in place of {3} GiB (modelled).
  zh: |-
    设置之后，最大的块仍有 {0} GiB。它的作用是让大的缓存块保持完整，这可能有帮助：Llama-3-8B 跑 {1} 个 token，所需显存从 {3} GiB 变成 {2} GiB（模拟）。
- en: |-
    expandable_segments:True fixes out of memory.
  zh: |-
    expandable_segments:True 能解决 OOM。
- en: |-
    That depends on how much memory is reserved but unallocated, which is all that it can recover. Llama-3-8B at {0} tokens needed {1} GiB in place of {2} GiB (modelled), and its tensors {3} GiB.
  zh: |-
    取决于已预留但未分配的显存有多少，它能收回的只有这些。Llama-3-8B 跑 {0} 个 token，所需显存从 {2} GiB 变成 {1} GiB（模拟），其中张量占 {3} GiB。
- en: |-
    Call torch.cuda.empty_cache().
  zh: |-
    调用 torch.cuda.empty_cache()。
- en: |-
    That depends on when. It frees no tensor, and only hands back unused memory, as PyTorch does anyway before it fails. Between steps it can prevent fragmentation: Llama-3-8B at {0} tokens needed {1} GiB in place of {2} GiB (modelled). Each call costs time.
  zh: |-
    取决于什么时候调用。它不释放任何张量，只是归还没在用的显存，而 PyTorch 在报错之前本来也会这么做。在两步之间调用可以防止碎片化（fragmentation）：Llama-3-8B 跑 {0} 个 token，所需显存从 {2} GiB 变成 {1} GiB（模拟）。每次调用都要花时间。
- en: |-
    Set PYTHONMALLOC=malloc.
  zh: |-
    设置 PYTHONMALLOC=malloc。
- en: |-
    Of a tensor of {0} MiB, {1} MiB went through Python's allocator (measured).
  zh: |-
    一个 {0} MiB 的张量，经过 Python 分配器的有 {1} MiB（实测）。
- en: |-
    Pass --disable_tqdm to save GPU memory.
  zh: |-
    加上 --disable_tqdm 可以省显存。
- en: |-
    A progress bar is text: drawing one a hundred times took {0} bytes of tensors (measured).
  zh: |-
    进度条只是文字：画一百次，用掉的张量是 {0} 字节（实测）。
- en: |-
    Use Unsloth to fit a long context.
  zh: |-
    用 Unsloth 就能放下长上下文。
- en: |-
    That depends on what fills the card: its three main ideas reduce only activations and logits. On a narrow model they left {0}% of the memory above the weights (measured). Llama-2-7B on an A100-40GB goes from {1} to {2} tokens, but at {3} tokens only from {4} GiB to {5} GiB (estimated). Other trainers have them too. Unsloth's own kernels need a GPU and were not run.
  zh: |-
    取决于占满显卡的是什么：它的三个主要思路只减少激活值和 logits。在窄模型上，权重之外的显存剩下 {0}%（实测）。A100-40GB 上的 Llama-2-7B 能从 {1} 个 token 提高到 {2} 个，但在 {3} 个 token 时，只是从 {4} GiB 变成 {5} GiB（估算）。其他训练框架也有这几招。Unsloth 自己的 kernel 需要 GPU，没有运行过。
- en: |-
    Offloading activations makes a long run much slower.
  zh: |-
    卸载激活值会让长序列训练慢很多。
- en: |-
    For Llama-2-7B at {0} tokens we estimate that it adds {1}% to a step, but we have not timed it on a GPU. To settle it, time ten steps each way on your card.
  zh: |-
    对 Llama-2-7B，{0} 个 token 时，我们估算一步会多花 {1}% 的时间，但没有在 GPU 上计过时。想要定论，就在你的卡上各跑十步并计时。
- en: |-
    Use LongLoRA to save memory.
  zh: |-
    用 LongLoRA 可以省显存。
- en: |-
    That depends on the attention kernel. Its groups saved {0}% of the layers' memory where the scores are stored, and {1}% with a fused kernel (measured). They do save time: attention is {2}% of Llama-2-7B's FLOPs at {3} tokens (estimated), and four groups do a quarter of that. They also change what the model learns.
  zh: |-
    取决于注意力 kernel。需要保存分数时，它的分组省了各层显存的 {0}%，用融合 kernel 时省了 {1}%（实测）。分组确实省时间：{3} 个 token 时，注意力占 Llama-2-7B 的 FLOPs 的 {2}%（估算），分成四组后只剩四分之一。分组也会改变模型学到的东西。
- en: |-
    Position interpolation saves memory.
  zh: |-
    位置插值能省显存。
- en: |-
    The layers took {0} MiB with it and {1} MiB without (measured). It helps a model to understand a longer context, and you still need the memory for that context.
  zh: |-
    用它时各层占 {0} MiB，不用时占 {1} MiB（实测）。它帮助模型理解更长的上下文，但这段上下文要的显存你还是得有。
- en: |-
    Linear attention is the way to fit a long context.
  zh: |-
    要放下长上下文，就得用线性注意力（linear attention）。
- en: |-
    Beside a fused kernel, even an attention that keeps nothing saved only {0}% of the layers' memory (measured). Its gain is in time. It is also a different model, and not a setting for the one that you have.
  zh: |-
    与融合 kernel 相比，即使是什么都不保存的注意力，也只省了各层显存的 {0}%（实测）。它的收益在时间上。而且那是另一种模型，不是你手头模型的一项设置。
- en: |-
    A3B trains like a 3B model.
  zh: |-
    A3B 训练起来就像 3B 模型。
- en: |-
    Only in arithmetic. The scale MoE took {0} times its dense twin's FLOPs, and {1} times its memory (measured). Qwen3-30B-A3B takes {2} GiB, and Llama-3.2-3B {3} GiB (estimated).
  zh: |-
    只有计算量像。缩比 MoE 的 FLOPs 是其稠密孪生版的 {0} 倍，显存是 {1} 倍（实测）。Qwen3-30B-A3B 要 {2} GiB，Llama-3.2-3B 要 {3} GiB（估算）。
- en: |-
    QLoRA fits 30B-A3B in {0} GB.
  zh: |-
    用 QLoRA，30B-A3B 能放进 {0} GB。
- en: |-
    That depends on whether the experts are quantized. transformers {0} with bitsandbytes skips them: {1}% of the scale MoE's weights were left (measured), and Qwen3-30B-A3B takes {2} GiB. With its experts in {3} bits too, it would take {4} GiB (estimated). That needs code in which each expert is a Linear layer, as in transformers {5}.
  zh: |-
    取决于专家是否被量化（quantization）。transformers {0} 搭配 bitsandbytes 会跳过它们：缩比 MoE 的权重还剩 {1}%（实测），Qwen3-30B-A3B 要 {2} GiB。如果专家也是 {3} 位，则只要 {4} GiB（估算）。这要求代码里每个专家都是 Linear 层，就像 transformers {5} 那样。
- en: |-
    LoRA on "all-linear" costs almost nothing more.
  zh: |-
    把 LoRA 加到“all-linear”上几乎不多花显存。
- en: |-
    That depends on the model. The dense Llama-3.2-3B goes from {0} GiB to {1} GiB (estimated). The scale MoE went from {2} MiB to {3} MiB (measured). With checkpointing, Qwen3-30B-A3B goes from {4} GiB to {5} GiB, and trains {6} million parameters (estimated).
  zh: |-
    取决于模型。稠密的 Llama-3.2-3B 从 {0} GiB 变成 {1} GiB（估算）。缩比 MoE 从 {2} MiB 变成 {3} MiB（实测）。开梯度检查点时，Qwen3-30B-A3B 从 {4} GiB 变成 {5} GiB，要训练 {6}M 个参数（估算）。
- en: |-
    DPO takes twice the memory of SFT.
  zh: |-
    DPO 的显存是 SFT 的两倍。
- en: |-
    The scale model under LoRA took {0} times as much (measured). Qwen2.5-7B on {1} tokens takes {2} times as much, and {3} times without checkpointing. It is the time that doubles: a step takes {4} times as long (estimated).
  zh: |-
    缩比模型用 LoRA 时是 {0} 倍（实测）。Qwen2.5-7B 跑 {1} 个 token 是 {2} 倍，不开梯度检查点是 {3} 倍。真正翻倍的是时间：一步的耗时是 {4} 倍（估算）。
- en: |-
    DPO needs a second copy of the model.
  zh: |-
    DPO 需要第二份模型。
- en: |-
    That depends on what trains. The scale model's reference took {0} MiB under LoRA, and {1} MiB in full fine-tuning (measured). For Qwen2.5-7B in full it takes {2} GiB (estimated).
  zh: |-
    取决于训练哪些参数。缩比模型的参考模型（reference model），用 LoRA 时占 {0} MiB，全量微调时占 {1} MiB（实测）。Qwen2.5-7B 全量微调时，它要占 {2} GiB（估算）。
- en: |-
    In GRPO, the KV cache is what fills the card.
  zh: |-
    GRPO 里占满显卡的是 KV cache。
- en: |-
    That depends on how many tokens are generated at once. Qwen2.5-7B needs {0} KiB per token. With {1} completions of {2} tokens, the cache and its temporary copies are {3} GiB of a peak of {4} GiB. With {5}, the peak is in the backward pass, when there is no cache (estimated).
  zh: |-
    取决于一次生成多少 token。Qwen2.5-7B 每个 token 要 {0} KiB。有 {1} 个长 {2} 个 token 的生成结果时，缓存及其临时副本在 {4} GiB 的峰值里占 {3} GiB。只有 {5} 个时，峰值出现在反向传播中，那时没有缓存（估算）。
- en: |-
    With fewer generations, GRPO will fit.
  zh: |-
    减少每个提示词的生成数，GRPO 就放得下了。
- en: |-
    Not by that setting alone. The scale model took {0} MiB with {1} completions per prompt, and {2} MiB with {3} (measured). It only allows a smaller batch size × accumulation.
  zh: |-
    光改这一项不行。缩比模型在每个提示词 {1} 个生成结果时占 {0} MiB，{3} 个时占 {2} MiB（实测）。它只是让 batch size × 累积步数可以取得更小。
- en: |-
    In GRPO, lower the batch size and raise the accumulation.
  zh: |-
    做 GRPO 时，调小 batch size，加大梯度累积。
- en: |-
    That depends on the phase of the peak. With {0} completions per step, the scale model took {1} MiB at batch {2}, {3} MiB at batch {4} and {5} MiB at batch {6}. With {7} completions per step it took {8} MiB (measured).
  zh: |-
    取决于峰值在哪个阶段。每步 {0} 个生成结果时，缩比模型在 batch 为 {2} 时占 {1} MiB，为 {4} 时占 {3} MiB，为 {6} 时占 {5} MiB。每步 {7} 个生成结果时，占 {8} MiB（实测）。
- en: |-
    Generate with vLLM, and GRPO is much faster.
  zh: |-
    用 vLLM 来生成，GRPO 会快很多。
- en: |-
    There is much time to save: about {0}% of Qwen2.5-7B's step is generation. But vLLM needs memory all the time, {1} GiB at a share of {2}% (estimated). It needs a GPU, and we have not run it. To settle it, time five steps each way on your card.
  zh: |-
    可省的时间确实不少：Qwen2.5-7B 的一步里，约 {0}% 花在生成上。但 vLLM 始终要占显存，比例设为 {2}% 时是 {1} GiB（估算）。它需要 GPU，我们没有运行过。想要定论，就在你的卡上各跑五步并计时。
