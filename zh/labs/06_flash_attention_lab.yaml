format: 1
passages:
- en: |-
    # Lab 06 · Attention in tiles
  zh: |-
    # 实验 06 · 分块计算注意力
- en: |-
    *About 32 minutes, after [lesson 06](../notebooks/06_flash_attention.ipynb). The stretch takes 27 minutes more.*
  zh: |-
    *约 32 分钟，在[第 06 课](../notebooks/06_flash_attention.ipynb)之后做。进阶题另需 27 分钟。*
- en: |-
    The lesson's `blockwise_attention` had the right idea and three faults. It built the whole square mask, it scored
    every query at once, and it had no backward pass of its own, so autograd would have saved every block. You will fix
    all three, and then you will have written flash attention.
  zh: |-
    课上的 `blockwise_attention` 思路是对的，但有三个毛病：它构造了整个方形掩码（mask）；它一次给所有 query 打分；它没有自己的反向传播（backward pass），所以 autograd 会把每一块都存下来。把这三点都改掉，你就写出了 flash attention。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: a piece of the mask
  zh: |-
    ## 1 · 热身：掩码的一小块
- en: |-
    A **tile** is a small rectangle of the scores: some queries down the side, some keys along the top. `queries` and
    `keys` are ranges of positions, such as `range(256, 384)`. Return that tile's mask, a boolean tensor with a row for
    each query. It is `True` where the key must be hidden, because it comes *later* than the query.
  zh: |-
    **小块**（tile）是注意力分数（attention scores）里的一个小矩形：纵向是一些 query，横向是一些 key。`queries` 和 `keys` 是位置的范围，例如 `range(256, 384)`。返回这个小块的掩码，它是布尔张量，每个 query 一行。key 排在 query *之后*、必须遮住的位置为 `True`。
- en: |-
    Do not build the whole mask and slice it: the check has a memory budget.
  zh: |-
    不要先构造整个掩码再切片：检查有显存（GPU memory）预算。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    `torch.tensor(keys)` is a row of positions. `.unsqueeze(1)` turns such a row into a column.
  zh: |-
    `torch.tensor(keys)` 是一行位置。`.unsqueeze(1)` 能把这样的一行变成一列。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    If you compare a row with a column, PyTorch compares every pair. A token may see itself.
  zh: |-
    拿一行和一列比较，PyTorch 会比较每一对。token 可以看到它自己。
- en: |-
    ## 2 · The forward pass, within a memory budget
  zh: |-
    ## 2 · 显存预算内的前向传播
- en: |-
    `q`, `k` and `v` are batch × heads × $n$ × width. Return what `F.scaled_dot_product_attention(q, k, v,
    is_causal=True)` returns, without calling it, and holding only `tile` × `tile` scores for each head at a time.
  zh: |-
    `q`、`k` 和 `v` 的形状是 batch × 头数 × $n$ × 宽度。返回与 `F.scaled_dot_product_attention(q, k, v, is_causal=True)` 相同的结果，但不能调用它，而且每个头同一时刻只能持有 `tile` × `tile` 个分数。
- en: |-
    - $n$ need not be a multiple of `tile`.
    - Scores can be large enough to overflow `exp`, so keep the lesson's running softmax.
    - Skip the tiles that are wholly masked. The check counts your FLOPs.
  zh: |-
    - $n$ 不一定是 `tile` 的整数倍。
    - 分数可能大到让 `exp` 溢出，所以要保留课上那种边算边更新的 softmax。
    - 跳过完全被遮住的小块。检查会统计你的 FLOPs。
- en: |-
    Autograd is off. On 2,048 tokens, with 4 heads of width 8 and tiles of 128, your budget is **3.5 MiB**. The scores
    alone would take 64 MiB.
  zh: |-
    autograd 已关闭。在 2,048 个 token、4 个宽度为 8 的头、小块边长 128 的条件下，你的预算是 **3.5 MiB**。光是全部分数就要 64 MiB。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Put the lesson's loop over keys inside a loop over queries. Each tile of queries starts again, with its own
    `largest` and its own two sums, and fills its own rows of the result.
  zh: |-
    把课上遍历 key 的循环，套进一个遍历 query 的循环里。每一小块 query 都从头开始，有自己的 `largest` 和自己的两个和，并填写结果中属于自己的那几行。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    For the queries that start at `first`, the keys run over `range(0, first + 1, tile)`. Every later tile is wholly
    masked.
  zh: |-
    对从 `first` 开始的那些 query，key 的范围是 `range(0, first + 1, tile)`。再往后的小块都完全被遮住了。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    A slice that runs past the end stops there, but a range does not. For `tile_mask`, use `range(first, min(first +
    tile, n))`.
  zh: |-
    切片越过末尾会自动停下，range 却不会。给 `tile_mask` 传参时，请用 `range(first, min(first + tile, n))`。
- en: |-
    ## 3 · Stretch: the backward pass
  zh: |-
    ## 3 · 进阶：反向传播
- en: |-
    The backward pass needs the softmax's weights $P$, which you threw away. Flash attention keeps one number for each
    query instead: `lse`, the logarithm of the sum of `exp` of its scores. With that, any tile of $P$ can be made again
    from the scores $S = QK^\top / \sqrt{\text{width}}$, and no running maximum is needed.
  zh: |-
    反向传播需要 softmax 的权重 $P$，可你已经把它扔了。flash attention 改为给每个 query 只留一个数 `lse`：对它的各个分数取 `exp`、求和、再取对数。有了它，$P$ 的任何一个小块都能由分数 $S = QK^\top / \sqrt{\text{width}}$ 重算出来，也不再需要跟踪最大值。
- en: |-
    You get the forward pass's `out` and `lse` (batch × heads × $n$ × 1), and `grad_out`, called $G$ here. First work
    out $D$, one number for each query: `grad_out * out`, summed over the width. Then, for each tile, with each tensor
    cut to that tile's queries or keys:
  zh: |-
    给你前向传播（forward pass）的 `out` 和 `lse`（batch × 头数 × $n$ × 1），还有 `grad_out`，这里记作 $G$。先算出 $D$，每个 query 一个数：把 `grad_out * out` 沿宽度求和。然后对每个小块，把各张量切到该小块的 query 或 key 上，计算：
- en: |-
    Work out
  zh: |-
    要算的量
- en: |-
    As
  zh: |-
    算法
- en: |-
    $\exp(S - \text{lse})$, and 0 where the key is hidden
  zh: |-
    $\exp(S - \text{lse})$，key 被遮住的位置为 0
- en: |-
    $E$, the gradient of $QK^\top$
  zh: |-
    $E$，即 $QK^\top$ 的梯度
- en: |-
    $P \times (GV^\top - D) / \sqrt{\text{width}}$, where × is elementwise
  zh: |-
    $P \times (GV^\top - D) / \sqrt{\text{width}}$，其中 × 是逐元素相乘
- en: |-
    The tile's contribution to `grad_q`
  zh: |-
    该小块对 `grad_q` 的贡献
- en: |-
    Its contribution to `grad_k`
  zh: |-
    它对 `grad_k` 的贡献
- en: |-
    Its contribution to `grad_v`
  zh: |-
    它对 `grad_v` 的贡献
- en: |-
    Return `grad_q, grad_k, grad_v`, within the same budget.
  zh: |-
    返回 `grad_q, grad_k, grad_v`，预算不变。
- en: |-
    The two loops are those of the forward pass. Start the three gradients as zeros, and add each tile's contribution with
    `+=`.
  zh: |-
    两层循环与前向传播的相同。三个梯度都初始化为零，再用 `+=` 累加每个小块的贡献。
- en: |-
    `q`, `grad_out`, `lse`, $D$ and `grad_q` are cut by the tile's queries. `k`, `v` and their gradients are cut by its
    keys. Keep $D$ as a column, with `keepdim=True`.
  zh: |-
    `q`、`grad_out`、`lse`、$D$ 和 `grad_q` 按小块的 query 切；`k`、`v` 及其梯度按小块的 key 切。用 `keepdim=True` 让 $D$ 保持为一列。
- en: |-
    `.mT` is the transpose of the last two dimensions. Fill the hidden scores with `-torch.inf` before `exp`, and their
    $P$ comes out as 0.
  zh: |-
    `.mT` 是最后两维的转置。在 `exp` 之前把被遮住的分数填成 `-torch.inf`，它们的 $P$ 就是 0。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [07 · What can you recompute?](../notebooks/07_recompute.ipynb)
  zh: |-
    **下一课**：[07 · 哪些东西可以重算？](../notebooks/07_recompute.ipynb)
- en: |-
    If the forward pass keeps `lse`, which is `largest + weights_sum.log()`, these two functions are enough to train with.
    What a real kernel adds is speed: it runs these loops on the GPU itself, with each tile in on-chip memory. Notice
    that the backward pass computes the scores a second time. That trade of arithmetic for memory is the subject of the
    next lesson.
  zh: |-
    只要前向传播保留 `lse`，也就是 `largest + weights_sum.log()`，这两个函数就足以用来训练。真正的 kernel 多出来的是速度：它在 GPU 上直接运行这些循环，每个小块都放在片上存储里。注意，反向传播把分数又算了一遍。这种以计算换显存的做法，正是下一课的主题。
