format: 1
passages:
- en: |-
    # Lab 02 · The optimizer, to the byte
  zh: |-
    # 实验 02 · 把优化器算到每个字节
- en: |-
    *About 31 minutes, after [lesson 02](../notebooks/02_optimizers.ipynb). The stretch takes 13 minutes more.*
  zh: |-
    *约 31 分钟，在[第 02 课](../notebooks/02_optimizers.ipynb)之后做。进阶题另需 13 分钟。*
- en: |-
    You will predict three optimizers' state exactly, write the one that keeps almost none, and then save the memory
    that no choice of optimizer can save: that of the gradients.
  zh: |-
    你将准确预测三种优化器的状态，亲手写出几乎没有状态的那一种，然后省下换哪种优化器都省不掉的那份显存（GPU memory）：梯度。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: the state, to the byte
  zh: |-
    ## 1 · 热身：状态，精确到字节
- en: |-
    `shapes` lists the shapes of the fp32 tensors that train, such as `[(1536, 576), (576,)]`. Each is a matrix or a
    vector. Return the bytes of state that the optimizer `name` keeps for them all. Each tensor is treated on its own:
  zh: |-
    `shapes` 列出了参与训练的各个 fp32 张量的形状，例如 `[(1536, 576), (576,)]`。每个张量不是矩阵就是向量。返回优化器 `name` 为它们保存的状态总共有多少字节。每个张量单独处理：
- en: |-
    What it keeps for a tensor
  zh: |-
    为一个张量保存什么
- en: |-
    Two fp32 moments, each as large as the tensor
  zh: |-
    两个 fp32 的矩，每个都和张量一样大
- en: |-
    For a matrix, one fp32 number per row and one per column. For a vector, one for each of its numbers
  zh: |-
    矩阵：每行一个、每列一个 fp32 数。向量：每个元素一个
- en: |-
    Two moments. Each has one byte per number, and one fp32 scale for every block of 256 numbers, even a last short block. A tensor of fewer than 4,096 numbers is not quantized, and gets AdamW's state
  zh: |-
    两个矩。每个矩里，每个数占一个字节，另外每 256 个数一块，每块有一个 fp32 缩放因子（scale），最后不满的一块也有。少于 4,096 个数的张量不做量化（quantization），状态与 AdamW 相同
- en: |-
    (Each also keeps a step counter and the like. Leave those few bytes out.)
  zh: |-
    （它们还各有步数计数器之类的东西。那几个字节不用算。）
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    Loop over the shapes and add up. `math.prod(shape)` is the count of numbers in a tensor.
  zh: |-
    遍历各个形状并累加。`math.prod(shape)` 是张量的元素个数。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    `math.ceil(numbers / 256)` is the count of blocks. Each of the two moments has scales of its own.
  zh: |-
    `math.ceil(numbers / 256)` 是块数。两个矩各有自己的缩放因子。
- en: |-
    ## 2 · Write Adafactor
  zh: |-
    ## 2 · 自己写 Adafactor
- en: |-
    How can one number per row and one per column replace a whole matrix of second moments? Adafactor assumes that a
    weight's moment is its row's number times its column's number, divided by the mean of the rows' numbers. For a
    gradient $G$, one update is:
  zh: |-
    每行一个数、每列一个数，怎么就能代替一整个二阶矩矩阵？Adafactor 假设：某个权重的矩，等于它所在行的数乘以所在列的数，再除以各行的数的均值。给定梯度 $G$，一次更新是：
- en: |-
    1. `rows` becomes `beta` × `rows` + (1 − `beta`) × the mean of $G^2$ along each row. So does `columns`, with the
       mean down each column.
    2. The second moment of the weight in row $i$ and column $j$ is $V_{ij}$ = `rows[i] * columns[j] / rows.mean()`.
    3. `weight` moves by −`lr` × $G / \sqrt{V}$.
  zh: |-
    1. `rows` 变为 `beta` × `rows` + (1 − `beta`) × $G^2$ 每一行的均值。`columns` 同理，用每一列的均值。
    2. 第 $i$ 行、第 $j$ 列的权重，其二阶矩为 $V_{ij}$ = `rows[i] * columns[j] / rows.mean()`。
    3. `weight` 移动 −`lr` × $G / \sqrt{V}$。
- en: |-
    Change `weight`, `rows` and `columns` in place, and return nothing. You may overwrite `grad`.
  zh: |-
    原地修改 `weight`、`rows` 和 `columns`，不返回任何东西。`grad` 可以被覆盖。
- en: |-
    An optimizer also needs temporary tensors during its update. You may hold only **one** temporary as large as the
    matrix at a time.
  zh: |-
    优化器在更新时还需要临时张量。与矩阵一样大的临时张量，同一时刻只允许有**一个**。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Get the result right first. `.mean(dim=1)` gives one number per row. `rows *= beta` works in place; `rows = beta *
    rows` makes a new tensor, and the caller never sees it.
  zh: |-
    先把结果算对。`.mean(dim=1)` 给每行一个数。`rows *= beta` 是原地操作；`rows = beta * rows` 会新建一个张量，调用方根本看不到它。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Now the budget. In `weight -= lr * grad / V.sqrt()`, each operation makes a whole matrix. With `/=` and `*=` on
    `grad`, none does.
  zh: |-
    再来看预算。在 `weight -= lr * grad / V.sqrt()` 里，每个运算都会生成一整个矩阵。对 `grad` 用 `/=` 和 `*=`，就一个也不会生成。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    You never need $V$ itself. Divide `grad` by the rows' part of $\sqrt{V}$, as a column (`.unsqueeze(1)`), and then by
    the columns' part.
  zh: |-
    $V$ 本身根本用不着。把 $\sqrt{V}$ 中属于行的部分变成列向量（`.unsqueeze(1)`），让 `grad` 除以它，再除以属于列的部分。
- en: |-
    ## 3 · Stretch: update during the backward pass
  zh: |-
    ## 3 · 进阶：边反向传播边更新
- en: |-
    Even with plain SGD, the gradients were as large as the weights. But they need not all exist at once. The backward
    pass finishes them one at a time, and each can be used and freed immediately. PyTorch has a hook for it:
  zh: |-
    即使用普通的 SGD，梯度也和权重一样大。但它们不必同时存在。反向传播（backward pass）是一个一个算完梯度的，每算完一个，就可以马上用掉并释放。PyTorch 为此提供了一个钩子：
- en: |-
    Set `model` up so that `loss.backward()` alone trains it, exactly as `torch.optim.AdamW(..., lr=lr)` would with its
    `step()` and `zero_grad()` after every backward pass. Some parameters may be frozen. There is nothing to return. The
    check gives a step room for less than half of the gradients.
  zh: |-
    设置好 `model`，让它只靠 `loss.backward()` 就能训练，效果要与使用 `torch.optim.AdamW(..., lr=lr)`、并在每次反向传播后调用 `step()` 和 `zero_grad()` 完全相同。有些参数可能是冻结的。不需要返回任何东西。检查时，留给一步的空间还装不下一半的梯度。
- en: |-
    Adam treats each tensor on its own, so each can have an optimizer of its own: `torch.optim.AdamW([p], lr=lr)`.
  zh: |-
    Adam 对每个张量是单独处理的，所以每个张量都可以有自己的优化器：`torch.optim.AdamW([p], lr=lr)`。
- en: |-
    Make the optimizers once, outside the hook, or their moments start from zero in every step. A dict can use the
    parameters as its keys.
  zh: |-
    优化器要在钩子外面一次建好，否则它们的矩每一步都会从零开始。字典可以用参数作键。
- en: |-
    The hook looks up the optimizer of its `p`, and calls `step()` and then `zero_grad()`, which frees the gradient.
  zh: |-
    钩子查到它的 `p` 对应的优化器，先调用 `step()`，再调用 `zero_grad()` 释放梯度。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [03 · Does LoRA rank matter?](../notebooks/03_lora_rank.ipynb)
  zh: |-
    **下一课**：[03 · LoRA 的秩重要吗？](../notebooks/03_lora_rank.ipynb)
- en: |-
    Why is this not the default? Because some things need all the gradients together: scaling them down when their total
    size is too large (*clipping*, which `Trainer` does), or adding them up over several batches (lesson 07).
  zh: |-
    为什么这不是默认做法？因为有些事情需要所有梯度同时在场：梯度总量过大时把它们按比例缩小（即*梯度裁剪*，clipping，`Trainer` 就会这么做），或者把几个 batch 的梯度累加起来（第 07 课）。
