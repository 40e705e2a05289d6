format: 1
passages:
- en: |-
    # Lab 05 · Predict a long run from short ones
  zh: |-
    # 实验 05 · 由短序列预测长序列
- en: |-
    *About 17 minutes, after [lesson 05](../notebooks/05_sequence_length.ipynb). The stretch takes 7 minutes more.*
  zh: |-
    *约 17 分钟，在[第 05 课](../notebooks/05_sequence_length.ipynb)之后做。进阶题另需 7 分钟。*
- en: |-
    The lesson built its formula from the model's shape. For a model that you do not know, there is a quicker way:
    measure three short steps, and fit the terms to them. You will do that, turn it into a length limit, and then
    fix it for a case where it is badly wrong.
  zh: |-
    课上的公式是从模型结构推出来的。对不熟悉的模型，有个更快的办法：测三个短的训练步，拿它们拟合出各项。你将先做拟合，再由此求出长度上限，最后针对它错得离谱的一种情形加以修正。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: three runs, three terms
  zh: |-
    ## 1 · 热身：三次测量，三个系数
- en: |-
    `lengths` is a list of three different values of $n$, and `peaks` holds the bytes that each took. Return the three
    numbers `fixed, per_token, per_pair` that go through all three points. Use any library you like.
  zh: |-
    `lengths` 是 $n$ 的三个不同取值组成的列表，`peaks` 是各自占用的字节数。返回三个数 `fixed, per_token, per_pair`，使曲线恰好经过这三个点。用什么库都可以。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    Each run is one equation in three unknowns, with the coefficients 1, $n$ and $n^2$.
  zh: |-
    每次测量给出一个三元方程，系数是 1、$n$ 和 $n^2$。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    `np.linalg.solve(rows, peaks)` solves them. So does `np.polyfit(lengths, peaks, 2)`, but it returns the squared term
    first.
  zh: |-
    `np.linalg.solve(rows, peaks)` 可以解这个方程组。`np.polyfit(lengths, peaks, 2)` 也行，不过它先返回平方项。
- en: |-
    ## 2 · The longest sequence that fits
  zh: |-
    ## 2 · 放得下的最长序列
- en: |-
    Now use such terms, measured at batch size 1, the other way round. A batch holds `batch_size` sequences of $n$ tokens
    each. Return the largest whole $n$ whose peak is at most `budget` bytes, or 0 if not even one token fits.
  zh: |-
    现在把这些在 batch size 为 1 时测得的系数反过来用。一个 batch 有 `batch_size` 条序列，每条 $n$ 个 token。返回使峰值（peak）不超过 `budget` 字节的最大整数 $n$；如果连一个 token 都放不下，返回 0。
- en: |-
    Think about which terms a second sequence adds to, and by how much. `per_token` is always positive, but `per_pair`
    is 0 under SDPA.
  zh: |-
    想一想，多一条序列会让哪几项增加，各增加多少。`per_token` 总是正的，但在 SDPA 下 `per_pair` 是 0。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Write the peak as a function of $n$ first. The weights are there once, however many sequences there are.
  zh: |-
    先把峰值写成 $n$ 的函数。不管有多少条序列，权重都只有一份。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    A token attends only to the tokens of its own sequence. So four sequences have $4n^2$ pairs, not $(4n)^2$.
  zh: |-
    token 只关注自己所在序列里的 token。所以四条序列有 $4n^2$ 对，而不是 $(4n)^2$。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    You need no algebra. Count up from 0 for as long as the next length still fits.
  zh: |-
    用不着解方程。从 0 开始往上数，只要下一个长度还放得下就继续。
- en: |-
    ## 3 · Stretch: when the peak moves
  zh: |-
    ## 3 · 进阶：峰值换了位置
- en: |-
    With checkpointing on, a short step peaks at the loss, when no attention scores are in memory. So three short peaks
    lie on a straight line, and `fit_terms` finds no squared term at all. But the term exists at another moment of the
    step, and on long sequences that moment becomes the peak.
  zh: |-
    开了梯度检查点（gradient checkpointing），短序列的峰值出现在计算损失时，那时显存（GPU memory）里没有注意力分数（attention scores）。于是三个短序列的峰值落在一条直线上，`fit_terms` 根本找不到平方项。但这一项存在于训练步的另一个时刻，序列一长，那个时刻就成了峰值。
- en: |-
    The short runs do show this, if you record the whole step and not only its peak. `timelines` holds a list for each
    of the three `lengths`: the bytes in use at every moment of that step. The lists are equally long, and the same
    place in each is the same moment. Return the peak, in bytes, of a step on `n` tokens.
  zh: |-
    其实短序列也能看出这一点，只要记录整个训练步，而不只是它的峰值。`timelines` 为三个 `lengths` 各存了一个列表：那一步中每个时刻占用的字节数。这些列表一样长，相同的位置对应相同的时刻。返回 `n` 个 token 的训练步的峰值，单位是字节。
- en: |-
    The peak does not follow one formula, but each moment does, with three terms of its own.
  zh: |-
    峰值不服从单一的公式，但每个时刻服从，各有自己的三个系数。
- en: |-
    `zip(*timelines)` gives each moment's three sizes. Fit them, and work out that moment's size at `n`.
  zh: |-
    `zip(*timelines)` 给出每个时刻的三个大小。拟合它们，再算出该时刻在 `n` 处的大小。
- en: |-
    The peak is the largest of those predictions. Take the maximum last.
  zh: |-
    峰值是这些预测中最大的那个。最大值要最后再取。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [06 · What does flash attention change?](../notebooks/06_flash_attention.ipynb)
  zh: |-
    **下一课**：[06 · flash attention 改变了什么？](../notebooks/06_flash_attention.ipynb)
- en: |-
    `np.linalg.solve` takes all the moments at once, as columns, so each term here is an array. `estimate` works in the
    same way: it has a formula for each moment of the step, and reports the largest.
  zh: |-
    `np.linalg.solve` 可以把所有时刻当作各列一次解完，所以这里每个系数都是数组。`estimate` 的做法也一样：它对训练步的每个时刻都有一个公式，报告其中最大的。
