format: 1
passages:
- en: |-
    # Lab 11 · Diagnose five messages
  zh: |-
    # 实验 11 · 诊断五条报错
- en: |-
    *About 42 minutes, after [lesson 11](../notebooks/11_the_error.ipynb). The stretch takes 19 minutes more.*
  zh: |-
    *约 42 分钟，在[第 11 课](../notebooks/11_the_error.ipynb)之后做。进阶题另需 19 分钟。*
- en: |-
    Five people send you their out-of-memory errors. You could read each yourself, but more will come, so you
    will write the code that reads them. The wording below is PyTorch's, without its closing advice; the numbers are made
    up.
  zh: |-
    五个人把他们的 OOM 报错发给了你。你当然可以自己逐条读，但以后还会有更多，所以不如写代码来读。下面的措辞来自 PyTorch，去掉了结尾的建议；数字是虚构的。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: read the numbers
  zh: |-
    ## 1 · 热身：读出那些数
- en: |-
    Return a dict with the keys `"tried"`, `"capacity"`, `"free"`, `"allocated"` and `"unallocated"`, all in bytes.
    *Unallocated* is what PyTorch has reserved and no tensor is using. It lies in free blocks between the tensors,
    called *holes* here.
  zh: |-
    返回一个字典，键是 `"tried"`、`"capacity"`、`"free"`、`"allocated"` 和 `"unallocated"`，单位都是字节。*unallocated* 是 PyTorch 已预留、但没有张量在用的显存（GPU memory）。它位于张量之间的空闲块里，这里称为*空洞*（hole）。
- en: |-
    The check uses other messages than these five, with the same variations. There is an older form, in brackets, and a
    newer one. Sizes come in `bytes`, `KiB`, `MiB` or `GiB`. A line may break at any space, and log lines may come
    first. One version of PyTorch misspells "capacity".
  zh: |-
    检查用的是这五条以外的报错，但花样相同。格式有两种：较老的带括号，另一种较新。大小的单位有 `bytes`、`KiB`、`MiB` 或 `GiB`。任何空格处都可能换行，前面还可能有日志。有一个版本的 PyTorch 把“capacity”拼错了。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    `" ".join(text.split())` undoes the line breaks. Then find each size by the words next to it, not by its place: the
    number of sizes in a message varies.
  zh: |-
    `" ".join(text.split())` 可以去掉换行。然后根据旁边的词而不是位置来找每个大小：一条报错里有几个大小并不固定。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    `re.search(r"([\d.]+) (\w+) is free", text).groups()` gives a number and its unit. Write one small function that
    takes such a pattern and returns bytes.
  zh: |-
    `re.search(r"([\d.]+) (\w+) is free", text).groups()` 给出数字和单位。写一个小函数，接收这样的模式，返回字节数。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    The older form has no figure for unallocated. It gives everything that is reserved, tensors included.
  zh: |-
    老格式里没有未分配的量。它给出的是全部已预留的显存，包括张量。
- en: |-
    ## 2 · Name the cause
  zh: |-
    ## 2 · 指出原因
- en: |-
    You get those five numbers, in bytes. Return two things, `cause, short`. The cause is the first of these strings
    that applies. It is the lesson's table made exact:
  zh: |-
    给你这五个数，单位是字节。返回两样东西：`cause, short`。原因是下面这些字符串中第一个符合条件的。这就是课上那张表的精确版本：
- en: |-
    Cause
  zh: |-
    原因
- en: |-
    When
  zh: |-
    条件
- en: |-
    More than 2 GiB of the card is neither free nor reserved
  zh: |-
    卡上既不空闲、也未被预留的显存超过 2 GiB
- en: |-
    The holes add up to 1 GiB or more, and together with the free memory they would cover the request
  zh: |-
    空洞合计达到 1 GiB，且加上空闲显存就能满足这次申请
- en: |-
    The request is more than a tenth of the card
  zh: |-
    这次申请超过整张卡的十分之一
- en: |-
    Otherwise
  zh: |-
    其他情况
- en: |-
    `short` is the bytes that the request would still lack under a perfect allocator, one that could use every free byte
    and every hole. It is never below 0. While it is above 0, no allocator setting can make the run fit.
  zh: |-
    `short` 是假设有一个完美的分配器（allocator），能用上每个空闲字节和每个空洞，这次申请仍然差多少字节。它不会小于 0。只要它大于 0，分配器怎么设置都放不下。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    The card's memory is divided into four: free, allocated, unallocated, and a remainder that the message does not
    name. The holes are the unallocated part.
  zh: |-
    卡上的显存分成四份：空闲、已分配、未分配，以及报错里没有提到的剩余部分。空洞就是未分配的那份。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    Reserved is allocated and unallocated together. A perfect allocator would have `free + unallocated` to give.
  zh: |-
    已预留等于已分配加未分配。完美的分配器能拿出 `free + unallocated`。
- en: |-
    When exercises 1 and 2 both pass, this cell answers the five people.
  zh: |-
    练习 1 和 2 都通过之后，这个单元格就能答复那五个人。
- en: |-
    ## 3 · Stretch: which sample caused it?
  zh: |-
    ## 3 · 进阶：是哪条样本惹的祸？
- en: |-
    The fifth person trains Llama-3-8B at batch size 1, and the run failed after several hours. The size in "Tried to
    allocate 5.56 GiB" can identify the sample that caused it. So large a request is usually for one of two tensors,
    both fp32. For a sample of $n$ tokens:
  zh: |-
    第五个人以 batch size 1 训练 Llama-3-8B，跑了几个小时后失败。根据“Tried to allocate 5.56 GiB”里的大小，可以认出是哪条样本造成的。这么大的申请通常来自两种张量之一，都是 fp32。对于有 $n$ 个 token 的样本：
- en: |-
    - `"logits"` has $n$ × `vocab` numbers;
    - `"scores"` has `heads` × $n$ × $n$.
  zh: |-
    - `"logits"` 有 $n$ × `vocab` 个数；
    - `"scores"` 有 `heads` × $n$ × $n$ 个。
- en: |-
    But the message does not print the tensor's size. It prints the segment that the allocator asked for, by the rule
    of the lesson's `segment_size`:
  zh: |-
    但报错打印的不是张量的大小，而是分配器申请的段（segment）的大小，规则同课上的 `segment_size`：
- en: |-
    The tensor
  zh: |-
    张量
- en: |-
    Its segment
  zh: |-
    它的段
- en: |-
    up to 1 MiB
  zh: |-
    不超过 1 MiB
- en: |-
    2 MiB
  zh: |-
    2 MiB
- en: |-
    above that, and under 10 MiB
  zh: |-
    比这大，但小于 10 MiB
- en: |-
    20 MiB
  zh: |-
    20 MiB
- en: |-
    10 MiB or more
  zh: |-
    10 MiB 及以上
- en: |-
    its size, rounded up to a multiple of 2 MiB
  zh: |-
    它的大小，向上取整到 2 MiB 的倍数
- en: |-
    A segment above 1 GiB is printed in GiB and any other in MiB, to two decimals. `printed` is such a text, and
    `lengths` holds the samples' lengths. Return every pair `(n, name)` that would print exactly that, as a set or a list.
  zh: |-
    大于 1 GiB 的段以 GiB 为单位打印，其余以 MiB 为单位，都保留两位小数。`printed` 就是这样一段文字，`lengths` 是各条样本的长度。返回所有恰好会打印出这段文字的 `(n, name)`，用集合或列表都行。
- en: |-
    Do not work backwards from the text, because the size was rounded twice. Work forwards: for each sample and each
    tensor, make the text that PyTorch would print, and compare.
  zh: |-
    不要从文字倒推，因为大小经过了两次取整。要正着算：对每条样本、每种张量，生成 PyTorch 会打印的文字，再比较。
- en: |-
    To round up to a multiple of `unit`, use `math.ceil(n_bytes / unit) * unit`. `f"{x:.2f}"` gives two decimals.
  zh: |-
    向上取整到 `unit` 的倍数，用 `math.ceil(n_bytes / unit) * unit`。`f"{x:.2f}"` 保留两位小数。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [12 · The clinic: can you make it fit?](../notebooks/12_the_clinic.ipynb)
  zh: |-
    **下一课**：[12 · 门诊：你能让它放得下吗？](../notebooks/12_the_clinic.ipynb)
- en: |-
    The third and the fifth message both say "Process ... has". In the fifth that process is the run itself, as it often
    is, which is why the rule subtracts and does not read that list. The rule is a first guess: on a large job with many
    GPUs, CUDA and its libraries alone can take over 2 GiB. And 0 MiB short means only that *this* request would have
    fitted. The first person has too little unallocated memory to get much further.
  zh: |-
    第三条和第五条报错里都有“Process ... has”。第五条里的那个进程就是这次训练自己，这很常见，所以规则用的是减法，而不去读那份列表。这条规则只是初步判断：在多卡的大任务里，光 CUDA 和它的库就可能超过 2 GiB。另外，差 0 MiB 只说明*这一次*申请本来放得下。第一个人未分配的显存太少，也撑不了多远。
- en: |-
    A large request can identify a single sample. "20.00 MiB" matches many tensors, and "2.00 MiB" nearly every small
    one. Such a request failed only because the card was already full, so you must ask what filled the card before it.
  zh: |-
    大的申请可以锁定到某一条样本。“20.00 MiB”能对上很多张量，“2.00 MiB”则几乎对得上每个小张量。这样的申请之所以失败，只是因为卡已经满了，所以该问的是：在它之前，是什么占满了卡。
