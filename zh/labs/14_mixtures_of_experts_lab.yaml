format: 1
passages:
- en: |-
    # Lab 14 · A layer of experts
  zh: |-
    # 实验 14 · 一个专家层
- en: |-
    *About 21 minutes, after [lesson 14](../notebooks/14_mixtures_of_experts.ipynb). The stretch takes 3 minutes more.*
  zh: |-
    *约 21 分钟，在[第 14 课](../notebooks/14_mixtures_of_experts.ipynb)之后做。进阶题另需 3 分钟。*
- en: |-
    You will count a layer of experts, write one, and predict its memory. Each check compares your answer with the layer
    that transformers runs for Qwen3-30B-A3B, at a smaller size.
  zh: |-
    你将数出一个专家层的参数，亲手写一个，再预测它的显存（GPU memory）。每项检查都会拿你的答案，与 transformers 运行 Qwen3-30B-A3B 所用的那种层比较，只是尺寸更小。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: stored and active
  zh: |-
    ## 1 · 热身：总参数与激活参数
- en: |-
    A layer has a router and `experts` MLPs, and picks `k` of them for each token. The router is one matrix, from `hidden`
    numbers to a score for each expert. An expert has three matrices: gate and up go from `hidden` to `width`, and down
    goes back. There are no biases.
  zh: |-
    一层有一个路由器（router）和 `experts` 个 MLP，为每个 token 选其中 `k` 个。路由器是一个矩阵，把 `hidden` 个数映射成每个专家的分数。每个专家有三个矩阵：gate 和 up 从 `hidden` 映射到 `width`，down 再映射回来。没有偏置。
- en: |-
    Return two numbers: the parameters that are stored, and those that one token goes through.
  zh: |-
    返回两个数：总共存储的参数量，以及一个 token 会经过的参数量。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    Work out one expert first, and then the router.
  zh: |-
    先算一个专家，再算路由器。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    The router has to score every expert, so all of it is active.
  zh: |-
    路由器必须给每个专家打分，所以它全部都是激活的。
- en: |-
    ## 2 · A top-k expert layer
  zh: |-
    ## 2 · top-k 专家层
- en: |-
    Argument
  zh: |-
    参数
- en: |-
    Shape
  zh: |-
    形状
- en: |-
    tokens × hidden
  zh: |-
    token 数 × hidden
- en: |-
    The input
  zh: |-
    输入
- en: |-
    experts × hidden
  zh: |-
    专家数 × hidden
- en: |-
    `x @ router.T` gives the scores
  zh: |-
    `x @ router.T` 给出分数
- en: |-
    experts × (2 × width) × hidden
  zh: |-
    专家数 × (2 × width) × hidden
- en: |-
    For each expert, the gate's rows and then those of up
  zh: |-
    对每个专家，先是 gate 的各行，再是 up 的各行
- en: |-
    experts × hidden × width
  zh: |-
    专家数 × hidden × width
- en: |-
    For each token:
  zh: |-
    对每个 token：
- en: |-
    1. Take the softmax of its scores, and keep the `k` largest. Divide those by their sum. These are the **shares**.
    2. Each picked expert computes `down(silu(gate) * up)`.
    3. The token's result is the sum of these, each times its share.
  zh: |-
    1. 对它的分数做 softmax，保留最大的 `k` 个，再除以它们的和。这些就是**份额**（shares）。
    2. 每个被选中的专家计算 `down(silu(gate) * up)`。
    3. 各结果乘以各自的份额再相加，就是这个 token 的结果。
- en: |-
    Return the results, tokens × hidden. The check compares gradients too, and counts FLOPs: an expert must run only on
    the tokens that picked it.
  zh: |-
    返回结果，形状是 token 数 × hidden。检查还会比较梯度，并统计 FLOPs：每个专家只能处理选中了它的那些 token。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    `topk(k)` returns the values and their indices, each tokens × k.
  zh: |-
    `topk(k)` 返回数值和它们的下标，形状都是 token 数 × k。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Loop over the experts, not over the tokens. `token, place = torch.where(picked == expert)` gives the tokens that picked
    this expert, and where it stands among their `k`.
  zh: |-
    遍历专家，不要遍历 token。`token, place = torch.where(picked == expert)` 给出选中了这个专家的 token，以及它在各自的 `k` 个选择里排第几。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    `x[token]` are this expert's inputs, and `shares[token, place, None]` their shares. `result.index_add(0, token, rows)`
    adds the rows to those tokens' results.
  zh: |-
    `x[token]` 是这个专家的输入，`shares[token, place, None]` 是对应的份额。`result.index_add(0, token, rows)` 把这些行加到那些 token 的结果上。
- en: |-
    ## 3 · Stretch: predict its bytes
  zh: |-
    ## 3 · 进阶：预测它的字节数
- en: |-
    Now predict what transformers' grouped layer saves for the backward pass. The weights are frozen, as under LoRA on
    attention, and everything is in fp32. For each *copy* of a token it saves:
  zh: |-
    现在预测 transformers 的分组专家层为反向传播（backward pass）保存了多少。权重是冻结的，就像只给注意力加 LoRA 时那样，一切都是 fp32。对 token 的每个*副本*，它保存：
- en: |-
    - what the gradient of `silu(gate) * up` needs;
    - the expert's result, which the gradient of its share needs. Some versions of transformers save it twice, in two
      orders. Count it once.
  zh: |-
    - 求 `silu(gate) * up` 的梯度所需的东西；
    - 专家的结果，求它的份额的梯度时要用到。有些版本的 transformers 会按两种顺序各保存一份，这里只算一份。
- en: |-
    A frozen matrix does not need its input. Leave out the router's small tensors: the check allows 2%. One of the
    arguments does not matter.
  zh: |-
    冻结的矩阵不需要它的输入。路由器的那些小张量不用算：检查允许 2% 的误差。有一个参数其实无关紧要。
- en: |-
    How many copies of the tokens are there?
  zh: |-
    token 的副本一共有多少个？
- en: |-
    SiLU keeps its input, the gate. A product keeps both of its factors, which here are `silu(gate)` and `up`.
  zh: |-
    SiLU 保留它的输入，即 gate。乘法保留它的两个因子，这里是 `silu(gate)` 和 `up`。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [15 · What do DPO and GRPO add?](../notebooks/15_dpo_and_grpo.ipynb)
  zh: |-
    **下一课**：[15 · DPO 和 GRPO 多出了什么？](../notebooks/15_dpo_and_grpo.ipynb)
- en: |-
    This is the lesson's loop: two small products for each expert. The grouped product does the same arithmetic. It
    sorts the copies of the tokens by expert first, and then needs only two calls for all the experts.
  zh: |-
    这就是课上的循环：每个专家做两次小的矩阵乘法。分组矩阵乘法（grouped product）的计算量相同，但它先把 token 的副本按专家排序，之后所有专家加起来只需两次调用。
- en: |-
    The number of experts is not in the formula. More experts add weights, and no activations. Compare it with a dense
    MLP of the same FLOPs, whose width is `k * width`: that saves the `3 * k * width`, and not the `k * hidden`.
  zh: |-
    公式里没有专家的个数。专家多了，增加的是权重，不是激活值（activations）。可以和 FLOPs 相同、宽度为 `k * width` 的稠密 MLP 比一比：后者要保存 `3 * k * width` 这一项，却没有 `k * hidden` 这一项。
