format: 1
passages:
- en: |-
    # Lab 10 · Truncate and pack
  zh: |-
    # 实验 10 · 截断与打包
- en: |-
    *About 24 minutes, after [lesson 10](../notebooks/10_data_lengths.ipynb). The stretch takes 21 minutes more.*
  zh: |-
    *约 24 分钟，在[第 10 课](../notebooks/10_data_lengths.ipynb)之后做。进阶题另需 21 分钟。*
- en: |-
    You will choose a cutoff from the data, and then write a packer in two parts: which samples go together, and how to
    join them so that no sample can see or predict another. The checks use the lesson's real lengths.
  zh: |-
    你将根据数据选定截断长度（cutoff），再分两部分写一个打包器：哪些样本放在一起，以及怎样拼接才能让样本之间互相看不见、也不互相预测。检查用的是课上那些真实的长度。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: choose a cutoff
  zh: |-
    ## 1 · 热身：选定截断长度
- en: |-
    `lengths` holds the tokens in each sample of a data set. A cutoff truncates the samples that are longer than it, and
    drops none. Return the smallest cutoff that is a positive multiple of 64 and keeps at least `share` of all the
    **tokens**. `share` is above 0, and at most 1.
  zh: |-
    `lengths` 是数据集里每条样本的 token 数。比截断长度长的样本会被截断，但不会被丢弃。返回最小的截断长度，要求它是 64 的正整数倍，且保留下来的 **token** 至少占总数的 `share`。`share` 大于 0，且不超过 1。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    A sample of `n` tokens keeps `min(n, cutoff)` of them.
  zh: |-
    一条有 `n` 个 token 的样本，会保留 `min(n, cutoff)` 个。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    Start at 64, and go up in steps of 64 until the tokens kept reach `share * sum(lengths)`.
  zh: |-
    从 64 开始，每次加 64，直到保留的 token 达到 `share * sum(lengths)`。
- en: |-
    ## 2 · Which samples go together?
  zh: |-
    ## 2 · 哪些样本放在一起？
- en: |-
    The lesson joined several samples into one long sequence. Here we call that sequence a **pack**.
    Put the samples into packs of at most `capacity` tokens. No sample is longer than that, and none may be split.
    Return a list of packs, each a list of the samples' *indices* in `lengths`. Every sample goes into exactly one.
  zh: |-
    课上把几条样本拼成了一条长序列，这里把这样的序列叫作一个**包**（pack）。把样本装进若干个包，每包最多 `capacity` 个 token。没有样本比这更长，样本也不许拆开。返回包的列表，每个包是样本在 `lengths` 中的*下标*列表。每条样本恰好属于一个包。
- en: |-
    The lesson's `packed` closes a pack as soon as one sample does not fit, which leaves a gap in each. Leave smaller
    gaps. The budget is 1% more packs than it would take if all were completely full, plus one. Any method that meets it
    passes.
  zh: |-
    课上的 `packed` 一遇到装不下的样本就封包，所以每个包都留有空隙。请把空隙留得更小。预算是：以每个包都装满所需的包数为准，多 1%，再加一个。用什么方法都行，达标即可。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Keep all the packs open, and put each sample into the first that has room.
  zh: |-
    所有的包都先不封，把每条样本放进第一个还有空位的包。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Place the longest samples first, and let the short ones fill the gaps. This method is called *first-fit decreasing*.
  zh: |-
    先放最长的样本，让短的去填空隙。这种方法叫*首次适应递减*（first-fit decreasing）。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    `sorted(range(len(lengths)), key=lambda row: -lengths[row])` gives the indices, longest sample first.
  zh: |-
    `sorted(range(len(lengths)), key=lambda row: -lengths[row])` 给出下标，最长的样本在前。
- en: |-
    ## 3 · Stretch: join them, and keep them independent
  zh: |-
    ## 3 · 进阶：拼在一起，又互不干扰
- en: |-
    In the lesson, transformers worked the mask out from `position_ids`. It stops doing so once you pass a mask, and
    older versions never did. So now make everything yourself, padding included.
  zh: |-
    课上的掩码（mask）是 transformers 根据 `position_ids` 推出来的。一旦你自己传了掩码，它就不再这么做，旧版本则从来不会。所以现在一切都由你来构造，包括填充（padding）。
- en: |-
    `rows` is one pack: a list of samples, each a list of tokens. Join them, and pad the end with token 0 up to
    `capacity`. Return a dict of four tensors for a transformers model:
  zh: |-
    `rows` 是一个包：样本的列表，每条样本是 token 的列表。把它们拼起来，末尾用 token 0 填充到 `capacity`。返回一个字典，包含供 transformers 模型使用的四个张量：
- en: |-
    Key
  zh: |-
    键
- en: |-
    Shape
  zh: |-
    形状
- en: |-
    What it holds
  zh: |-
    内容
- en: |-
    1 × capacity
  zh: |-
    1 × capacity
- en: |-
    The tokens
  zh: |-
    各个 token
- en: |-
    Each token's place in its own sample, from 0. Padding may have any
  zh: |-
    每个 token 在自己样本里的位置，从 0 开始。填充部分随意
- en: |-
    The tokens again, with −100 for any that should not be predicted. The model shifts them itself
  zh: |-
    还是这些 token，但不该被预测的位置为 −100。模型会自己错开一位
- en: |-
    1 × 1 × capacity × capacity
  zh: |-
    1 × 1 × capacity × capacity
- en: |-
    Booleans, queries down the side: `True` where a query **may** see a key
  zh: |-
    布尔值，纵向是 query：query **可以**看到 key 的位置为 `True`
- en: |-
    That mask is all the model gets, so it must hide later tokens too. Padding may see whatever you like. Token 0 can
    also occur inside a sample.
  zh: |-
    模型拿到的只有这个掩码，所以它还必须遮住后面的 token。填充部分能看到什么随你。token 0 也可能出现在样本内部。
- en: |-
    The check runs a tiny Llama on your batch. Its loss and gradients must be those of the same samples run one at a time.
  zh: |-
    检查会在你的 batch 上运行一个很小的 Llama。它的损失和梯度，必须与逐条运行同样的样本时一致。
- en: |-
    Make a list that says which sample each place belongs to, and count the padding as one more sample. Two places may see
    each other if they belong to the same sample; `.tril()` then hides the later ones.
  zh: |-
    建一个列表，记录每个位置属于哪条样本，把填充也当作一条样本。两个位置属于同一条样本才能互相看见；再用 `.tril()` 遮住后面的。
- en: |-
    With those numbers in a tensor `owner`, `owner.unsqueeze(1) == owner` compares every pair of places.
  zh: |-
    把这些编号放进张量 `owner`，`owner.unsqueeze(1) == owner` 就能比较每一对位置。
- en: |-
    As in the lesson, the first label of every sample is −100. So are those of the padding, which you can find with
    `owner`.
  zh: |-
    和课上一样，每条样本的第一个标签是 −100。填充部分的标签也是，可以用 `owner` 找到它们。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [11 · What is the error telling me?](../notebooks/11_the_error.ipynb)
  zh: |-
    **下一课**：[11 · 报错在告诉我什么？](../notebooks/11_the_error.ipynb)
- en: |-
    That mask is a square, so it brings back a term that grows with the length squared. The `flash-attn` package needs
    none: it reads where the samples begin from the positions that start again at 0.
  zh: |-
    这个掩码是方阵，所以随长度平方增长的项又回来了。`flash-attn` 包不需要掩码：它根据重新从 0 开始的位置，就能知道各条样本从哪里起头。
