format: 1
passages:
- en: |-
    # 05 · Is length really squared?
  zh: |-
    # 05 · 显存真的随长度平方增长吗？
- en: |-
    *About 27 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 20 minutes.*
  zh: |-
    *约 27 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 20 分钟。*
- en: |-
    The case: [**7B will not fit in 40 GB**](../docs/cases/7b-will-not-fit-in-40-gb.md). The run works on short
    sequences, and is out of memory at 2,048 tokens or more. One reply says that twice the length takes twice the
    memory, another says four times, and a third blames the "KV cache". This lesson finds out, and closes the case.
  zh: |-
    案例：[**40 GB 放不下 7B**](../docs/cases/7b-will-not-fit-in-40-gb.md)。短序列能跑，到 2,048 个 token 或更长就 OOM。一条回复说长度翻倍显存（GPU memory）就翻倍，另一条说是四倍，还有一条怪到“KV cache”头上。这一课把它弄清楚，并给这个案例结案。
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    The **sequence length** is the number of tokens that the model reads in one piece. In attention, every token gives a
    **score** to every other token, to decide how much to take from it.
  zh: |-
    **序列长度**（sequence length）是模型一次读入的 token 数。在注意力里，每个 token 都要给其他每个 token 打一个分，即**注意力分数**（attention scores），用来决定从对方那里取多少信息。
- en: |-
    The plainest way to compute this, called **eager** attention, stores all the scores. We will use it in a LoRA step.
  zh: |-
    最朴素的算法叫 **eager** 注意力，它把所有分数都存下来。我们在一步 LoRA 里用它。
- en: |-
    ## ★ Measure
  zh: |-
    ## ★ 测一测
- en: |-
    First, let's find that square in a real model. `saved_for_backward` is lesson 00's hook. We take one layer of the
    model and list the largest things that it saves, at two lengths.
  zh: |-
    先在真实的模型里找到这个“平方”。`saved_for_backward` 就是第 00 课的那个钩子。我们取模型的一层，在两种长度下列出它保存的最大的那些张量。
- en: |-
    Most shapes have the length in them once, and those doubled: the logits (49152 wide), the MLP's tensors (1536) and
    the rest (576). One has it twice, and that one quadrupled. It holds the scores: a square for each of the 9
    **heads**, the separate attentions that a layer runs side by side. (They have nothing to do with the model's head
    from lesson 00.)
  zh: |-
    大多数形状里长度只出现一次，它们都翻了一倍：logits（宽 49152）、MLP 的张量（1536）以及其余的（576）。有一个形状里长度出现了两次，它变成了四倍。它存的就是分数：9 个**注意力头**（head）各有一个方阵。注意力头是一层里并排运行的几个独立的注意力。（它们和第 00 课里模型的输出头没有关系。）
- en: |-
    Now whole steps. We use [lesson 00](00_where_memory_goes.ipynb)'s **scale model** at half its size, so that a laptop
    can hold long sequences. We also measure **SDPA** (scaled dot-product attention), PyTorch's own version and the
    default in transformers. It gets the same result without storing the scores; lesson 06 shows how.
  zh: |-
    现在跑完整的训练步。我们把[第 00 课](00_where_memory_goes.ipynb)的**缩比模型**（scale model）再缩小一半，好让笔记本电脑也装得下长序列。同时还要测 **SDPA**（scaled dot-product attention，缩放点积注意力），它是 PyTorch 自带的实现，也是 transformers 的默认选项。它不存分数也能得到同样的结果，第 06 课会讲它是怎么做到的。
- en: |-
    The dark red component, "attention", is the scores. It starts small, but it grows four times at each doubling. That
    is **quadratic** growth. The activations are **linear**: they double. The weights are **fixed**. Here is the factor
    by which the whole peak grows.
  zh: |-
    深红色的“attention”部分就是分数。它起初很小，但长度每翻一倍，它就变成四倍。这是**平方**（quadratic）增长。激活值（activations）是**线性**的：跟着翻倍。权重是**固定**的。下面是整个峰值（peak）增长的倍数。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    Memory has three terms: a **fixed** one, a **linear** one and a **quadratic** one.
  zh: |-
    显存由三项组成：**固定**项、**线性**项和**平方**项。
- en: |-
    The first two are from lesson 00. The third is one fp32 score for each pair of tokens, in each head of each layer.
  zh: |-
    前两项来自第 00 课。第三项是每层的每个头里，每一对 token 一个 fp32 分数。
- en: |-
    With eager attention, the peak can come at two moments. One is the loss. The other is the last layer's backward pass.
    By then the logits and one MLP are freed, but it needs two more tensors like the scores. On a GPU it needs a third.
  zh: |-
    用 eager 注意力时，峰值可能出现在两个时刻。一个是计算损失时，另一个是最后一层做反向传播（backward pass）时。那时 logits 和一个 MLP 已经释放，但还需要两个和分数一样大的张量。在 GPU 上还需要第三个。
- en: |-
    The largest term decides the factor: 1 for the fixed term, 2 for the linear one and 4 for the quadratic one. The
    quadratic term passes the linear one at $n = \text{per token} / \text{per pair}$. For a 7B model we can read both
    terms from an estimate.
  zh: |-
    增长倍数由最大的一项决定：固定项是 1，线性项是 2，平方项是 4。平方项在 $n = \text{per token} / \text{per pair}$ 处超过线性项，也就是每个 token 的开销除以每对 token 的开销。对 7B 模型，这两项都可以从估算结果里读出来。
- en: |-
    So at ordinary lengths, the scores are already larger than all the other activations.
  zh: |-
    可见在常见的长度下，分数就已经比其他所有激活值加起来还大了。
- en: |-
    ### And the KV cache?
  zh: |-
    ### 那 KV cache 呢？
- en: |-
    When a model *generates* text, it stores the keys and values of earlier tokens (lesson 00), so that it need not
    compute them again. That is the **KV cache**. Training reads a whole sequence at once and has no use for it. What if
    it is left on? To be fair to this advice we use SDPA, so that no scores make the cache look small.
  zh: |-
    模型*生成*文本时，会把之前那些 token 的 key 和 value（第 00 课）存起来，免得重算。这就是 **KV cache**。训练一次读入整条序列，用不上它。如果没关掉会怎样？为了对这条建议公平，我们用 SDPA，免得分数把 cache 衬得很小。
- en: |-
    That is only two tensors per layer, of the ten or more that it saves. Switch it off, but expect a small saving.
  zh: |-
    每层保存十来个张量，它只不过多两个。该关还是要关，但别指望省多少。
- en: |-
    ## ★ Scale up
  zh: |-
    ## ★ 放大到真实规模
- en: |-
    Now the case. The post says that checkpointing and mixed precision are on, and names neither its model nor its kind
    of attention. We take Llama-2-7B with rank 8 on q and v. There are three possible causes: loading in fp32 by mistake
    (lesson 01), eager attention (the default in older versions of transformers), and checkpointing that was asked for
    but never took effect. Let's try every combination.
  zh: |-
    回到案例。原帖说梯度检查点（gradient checkpointing）和混合精度（mixed precision）都开着，但既没说模型是什么，也没说用的哪种注意力。我们假设是 Llama-2-7B，q 和 v 上秩为 8。可能的原因有三个：误用 fp32 加载（第 01 课）；eager 注意力（旧版 transformers 的默认选项）；梯度检查点设置了却没有生效。把所有组合都试一遍。
- en: |-
    With checkpointing on, every setup fits at 2,048 tokens. So it was **not in effect**, and something else was wrong
    too. In fp32, short sequences would have failed too. So **eager attention** explains the post best. We cannot see
    their script, but we know what to ask.
  zh: |-
    只要开了梯度检查点，每种配置在 2,048 个 token 时都放得下。所以它**并没有生效**，而且还有别的问题。如果是 fp32，短序列也会失败。所以 **eager 注意力**最能解释原帖。我们看不到对方的脚本，但已经知道该问什么了。
- en: |-
    ### ★ Your turn
  zh: |-
    ### ★ 轮到你了
- en: |-
    Take the last preset and double the length twice. Then do it with SDPA, and with checkpointing. With both, choose
    Qwen2.5-7B: which component grows fastest now?
  zh: |-
    选最后一个预设，把长度连续翻倍两次。然后换成 SDPA 再试，再加上梯度检查点。两者都开着时，选 Qwen2.5-7B：现在哪个部分涨得最快？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    With eager attention the peak goes from 46.2 GiB to 130.3 GiB and then to 450.0 GiB, because the scores grow four
    times at each step. With SDPA it is 51.7 GiB at 8,192 tokens, and with checkpointing too it is 17.7 GiB. For
    Qwen2.5-7B the logits grow fastest. They take 13.9 GiB at 8,192 tokens, because its vocabulary is almost five times
    as large.
  zh: |-
    用 eager 注意力，峰值从 46.2 GiB 涨到 130.3 GiB，再到 450.0 GiB，因为分数每次都变成四倍。用 SDPA，8,192 个 token 时是 51.7 GiB；再加上梯度检查点是 17.7 GiB。对 Qwen2.5-7B 来说，涨得最快的是 logits，8,192 个 token 时占 13.9 GiB，因为它的词表（vocabulary）几乎是前者的五倍。
- en: |-
    ## ★ Check the advice
  zh: |-
    ## ★ 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    The longest sequence allowed
  zh: |-
    允许的最长序列
- en: |-
    transformers
  zh: |-
    transformers
- en: |-
    `tokenizer(text, truncation=True, max_length=2048)`. `Trainer` itself cuts nothing
  zh: |-
    `tokenizer(text, truncation=True, max_length=2048)`。`Trainer` 本身不做任何截断
- en: |-
    TRL
  zh: |-
    TRL
- en: |-
    `SFTConfig(max_length=2048)`; the default is 1,024
  zh: |-
    `SFTConfig(max_length=2048)`；默认是 1,024
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    `cutoff_len: 2048`, which is the default
  zh: |-
    `cutoff_len: 2048`，这也是默认值
- en: |-
    Memory follows the longest sequence that really occurs, because the others in its batch are **padded**, filled up to
    the same length (lesson 10). So look at your data, and at the three possible causes:
  zh: |-
    显存取决于实际出现的最长序列，因为同一个 batch 里的其他序列都会被**填充**（padding）到同样的长度（第 10 课）。所以要看看你的数据，再查一查那三个可能的原因：
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. Memory is **fixed + linear + quadratic**. Doubling the length multiplies it by anything from 1 to 4.
    2. The quadratic term is attention's scores. Eager attention stores them, and at 7B they are soon larger than the
       other activations.
    3. Without them, length is paid in activations and logits, and what counts is **batch size × length**.
  zh: |-
    1. 显存是**固定项 + 线性项 + 平方项**。长度翻倍，显存可能变成 1 到 4 倍之间的任何值。
    2. 平方项就是注意力分数。eager 注意力会把它们存下来，在 7B 上它们很快就超过其他激活值。
    3. 没有了它们，长度的开销就体现在激活值和 logits 上，起作用的是 **batch size × 长度**。
- en: |-
    ## Extra: more advice
  zh: |-
    ## 选读：更多建议
- en: |-
    Some more advice comes up. A **sliding window**, as in Mistral-7B, lets a token see only the last 4,096 before it.
    And a long text can be split into shorter sequences. Some replies also blame the **position embeddings**, which tell
    the model where each token is, or the **mask**, which hides later tokens.
  zh: |-
    还有几条常见的建议。**滑动窗口**（sliding window；如 Mistral-7B）让每个 token 只看它前面最近的 4,096 个。长文本也可以拆成几条短序列。还有些回复怪**位置编码**（position embeddings），它告诉模型每个 token 在什么位置；或者怪**掩码**（mask），它负责遮住后面的 token。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>With eager attention, the scores take 2 GiB at 1,024 tokens. What do they take at 4,096?</summary>
  zh: |-
    <details><summary>用 eager 注意力，1,024 个 token 时分数占 2 GiB。4,096 个时占多少？</summary>
- en: |-
    Four times the length makes 16 times the scores: 32 GiB.
  zh: |-
    长度变成四倍，分数就是 16 倍：32 GiB。
- en: |-
    <details><summary>With eager attention, which takes more: 4 sequences of 1,024 tokens, or 1 of 4,096?</summary>
  zh: |-
    <details><summary>用 eager 注意力，哪个更占显存：4 条 1,024 个 token 的序列，还是 1 条 4,096 个的？</summary>
- en: |-
    The long one. The activations are equal, but it has four times the scores. With SDPA the two take the same.
  zh: |-
    长的那条。两者激活值相同，但它的分数是四倍。用 SDPA 则两者一样。
- en: |-
    <details><summary>You double the length, and the peak grows by only 10%. What does that tell you?</summary>
  zh: |-
    <details><summary>长度翻倍，峰值只涨了 10%。这说明什么？</summary>
- en: |-
    Most of the peak is the fixed term: the weights and the optimizer's state.
  zh: |-
    峰值的大头是固定项：权重和优化器状态（optimizer state）。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Korthikanti et al. (2023): Reducing Activation Recomputation in Large Transformer Models
      (abstract)](https://mlsys.org/virtual/2023/poster/2445). Two ways to make the activations of a large transformer
      use less memory.
    - [Transformers: Caching](https://huggingface.co/docs/transformers/cache_explanation). What the KV cache stores, and
      why it is not for training.
    - [Su et al. (2021): RoFormer, the authors'
      repository](https://github.com/ZhuiyiTechnology/roformer/blob/1ad4f17518adc5740fb1748e4e726baa11879254/README.md).
      How rotating queries and keys tells the model where each token is.
  zh: |-
    - [Korthikanti et al. (2023): Reducing Activation Recomputation in Large Transformer Models（摘要）](https://mlsys.org/virtual/2023/poster/2445)。让大型 transformer 的激活值少占显存的两种方法。
    - [Transformers: Caching](https://huggingface.co/docs/transformers/cache_explanation)。KV cache 存的是什么，为什么它不是给训练用的。
    - [Su et al. (2021): RoFormer，作者的代码仓库](https://github.com/ZhuiyiTechnology/roformer/blob/1ad4f17518adc5740fb1748e4e726baa11879254/README.md)。如何通过旋转 query 和 key 告诉模型每个 token 的位置。
- en: |-
    **Lab:** [fit both terms on short runs, and predict a longer one](../labs/05_sequence_length_lab.ipynb)
  zh: |-
    **实验**：[用短序列拟合这两项，预测更长的序列](../labs/05_sequence_length_lab.ipynb)
- en: |-
    **Next:** [06 · What does flash attention change?](06_flash_attention.ipynb)
  zh: |-
    **下一课**：[06 · flash attention 改变了什么？](06_flash_attention.ipynb)
