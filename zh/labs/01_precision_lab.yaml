format: 1
passages:
- en: |-
    # Lab 01 · Find the silent fp32
  zh: |-
    # 实验 01 · 揪出悄悄混进来的 fp32
- en: |-
    *About 19 minutes, after [lesson 01](../notebooks/01_precision.ipynb). The stretch takes 12 minutes more.*
  zh: |-
    *约 19 分钟，在[第 01 课](../notebooks/01_precision.ipynb)之后做。进阶题另需 12 分钟。*
- en: |-
    A 16-bit run can use fp32 where it is not needed, or lack it where it is needed, and PyTorch gives no warning of
    either. You will choose the right dtype in three places: in the weights, in the activations and in the update.
  zh: |-
    16 位训练可能在不需要 fp32 的地方用了它，也可能在需要的地方没用，这两种情况 PyTorch 都不会警告。你要在三个地方选对 dtype：权重、激活值（activations）和参数更新。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: apply the rule
  zh: |-
    ## 1 · 热身：套用规则
- en: |-
    The lesson's rule was that frozen weights can be 16-bit, and trainable weights need fp32. You are given a model that
    breaks this rule, in one direction or the other. Change it in place:
  zh: |-
    课上的规则是：冻结的权重可以用 16 位，可训练的权重需要 fp32。给你的模型违反了这条规则，两个方向都有可能。请原地修改它：
- en: |-
    - Every frozen parameter becomes the dtype `half`, which is `torch.bfloat16` or `torch.float16`.
    - Every parameter that trains becomes fp32, and loses none of its digits on the way.
    - **Buffers**, the tensors in a model that are not parameters, stay as they are. Llama keeps the frequencies that
      encode a token's position in one, and they need all their digits.
  zh: |-
    - 所有冻结的参数都转成 `half` 这个 dtype，它是 `torch.bfloat16` 或 `torch.float16`。
    - 所有要训练的参数都转成 fp32，过程中不能丢失任何有效数字。
    - **缓冲区**（buffer），即模型里不是参数的那些张量，保持原样。Llama 把编码 token 位置的频率存在一个缓冲区里，它们的有效数字一位都不能少。
- en: |-
    There is nothing to return.
  zh: |-
    不需要返回任何东西。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    `model.to(half)` casts everything, so go through `model.parameters()` one by one. A frozen one has
    `requires_grad == False`.
  zh: |-
    `model.to(half)` 会转换所有东西，所以要逐个遍历 `model.parameters()`。冻结的参数满足 `requires_grad == False`。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    `p.to(dtype)` returns a copy and leaves the model as it was. To replace a parameter's numbers, assign to `p.data`.
  zh: |-
    `p.to(dtype)` 返回的是副本，模型本身不变。要替换参数的数值，请给 `p.data` 赋值。
- en: |-
    ## 2 · Find the silent fp32 in a script
  zh: |-
    ## 2 · 揪出脚本里悄悄混进来的 fp32
- en: |-
    When two tensors of different dtypes meet in a sum or a product, PyTorch **promotes** the result to the wider one.
    The block below is given 16-bit tensors and returns a 16-bit tensor, so its author believes that it is 16-bit
    throughout. Run it, and see what it saves for the backward pass.
  zh: |-
    两个 dtype 不同的张量相加或相乘时，PyTorch 会把结果**提升**（promote）为较宽的类型。下面这段代码输入是 16 位张量，输出也是 16 位张量，所以作者以为它从头到尾都是 16 位。运行一下，看看它为反向传播（backward pass）保存了什么。
- en: |-
    Copy its body into `tight_block` and fix it. The result and its gradient must stay the same, apart from 16-bit
    rounding. Both products must run in 16 bits, and autograd must save nothing in fp32 that is as large as `x`. It has to
    work in bf16 and in fp16.
  zh: |-
    把它的函数体复制到 `tight_block` 里并修好。除了 16 位的舍入误差，结果和梯度都必须保持不变。两次矩阵乘法都必须用 16 位计算，而且 autograd 不能保存任何与 `x` 一样大的 fp32 张量。在 bf16 和 fp16 下都要能用。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Print `h.dtype` after each line. Fix the first line that gives fp32, and look again. After one promotion every later
    line is fp32, so you cannot see the second until the first is fixed.
  zh: |-
    每行之后打印 `h.dtype`。修好第一处得到 fp32 的地方，然后再看一遍。一旦发生提升，后面每一行都是 fp32，所以不修好第一处，就看不到第二处。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    A function that makes a tensor from nothing, or from Python numbers, makes it in fp32 unless you say otherwise.
  zh: |-
    凭空创建张量、或者用 Python 数字创建张量的函数，如果不特别指定，得到的都是 fp32。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    Two tensors bring in fp32: `position` and the result of `torch.where`. Cast each with `.to(x.dtype)`.
  zh: |-
    带进 fp32 的张量有两个：`position` 和 `torch.where` 的结果。分别用 `.to(x.dtype)` 转换。
- en: |-
    ## 3 · Stretch: write the gradient scaler
  zh: |-
    ## 3 · 进阶：自己写梯度缩放器
- en: |-
    Now keep fp32 where it is needed. Write one step of fp16 training, with a plain SGD update instead of Adam's.
    `master` is a plain fp32 tensor of weights. `loss_of(weights)` takes **fp16** weights and returns the loss.
  zh: |-
    现在在需要的地方保留 fp32。写出 fp16 训练的一步，更新用普通的 SGD，不用 Adam。`master` 是一个普通的 fp32 权重张量。`loss_of(weights)` 接收 **fp16** 权重，返回损失。
- en: |-
    1. Make an fp16 copy of `master`, and get its gradient for the loss multiplied by `scale`.
    2. If that gradient holds an inf or a nan, the scale was too high. Leave `master` alone and return half the scale.
    3. Otherwise undo the scaling, subtract `lr` × the gradient from `master` in place, and return the scale as it was.
  zh: |-
    1. 给 `master` 做一份 fp16 副本，把损失乘以 `scale`，求出副本的梯度。
    2. 如果梯度里有 inf 或 nan，说明缩放因子（scale）太大。不要动 `master`，返回缩放因子的一半。
    3. 否则撤销缩放，从 `master` 中原地减去 `lr` × 梯度，并原样返回缩放因子。
- en: |-
    The check compares you with PyTorch's own `GradScaler`, also on gradients and updates that are too small for fp16.
  zh: |-
    检查程序会把你的结果与 PyTorch 自带的 `GradScaler` 比较，其中也有小到 fp16 表示不了的梯度和更新。
- en: |-
    `weights = master.half().requires_grad_()` is a copy that collects a gradient, in `weights.grad`, when you call
    `backward()` on the scaled loss.
  zh: |-
    `weights = master.half().requires_grad_()` 是一份会收集梯度的副本：对缩放后的损失调用 `backward()`，梯度就在 `weights.grad` 里。
- en: |-
    `tensor.isfinite().all()` is false if there is an inf or a nan anywhere.
  zh: |-
    只要任何位置有 inf 或 nan，`tensor.isfinite().all()` 就为假。
- en: |-
    `weights.grad` is fp16. If you divide it by the scale in fp16, the small numbers still round to zero. Which comes
    first, `.float()` or the division?
  zh: |-
    `weights.grad` 是 fp16。如果在 fp16 下除以缩放因子，小的数照样会被舍入成零。`.float()` 和除法，该先做哪个？
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [02 · What does the optimizer cost?](../notebooks/02_optimizers.ipynb)
  zh: |-
    **下一课**：[02 · 优化器要占多少显存？](../notebooks/02_optimizers.ipynb)
- en: |-
    `torch.tensor(1.5)` is fp32 too, but it does no harm: a single number with no dimensions does not promote the tensor
    that it meets. What hides the problem is `up.to(h.dtype)`. Without it the first product would have stopped with an
    error about mixed dtypes, and the author would have noticed the fp32.
  zh: |-
    `torch.tensor(1.5)` 也是 fp32，但它没有害处：没有维度的单个数不会提升与它运算的张量。掩盖问题的是 `up.to(h.dtype)`。要是没有它，第一次矩阵乘法就会因 dtype 不一致而报错，作者也就发现 fp32 了。
- en: |-
    The real scaler also doubles the scale after 2,000 consecutive good steps, so that it stays near the highest value
    that works. A few skipped steps at the start of an fp16 run are normal: the scaler is searching for that value.
  zh: |-
    真正的缩放器还会在连续 2,000 步正常之后把缩放因子翻倍，让它保持在可用的最大值附近。fp16 训练刚开始时跳过几步是正常的：缩放器正在找这个值。
