format: 1
passages:
- en: |-
    # Lab 07 · Less memory, the same gradients
  zh: |-
    # 实验 07 · 显存更少，梯度不变
- en: |-
    *About 21 minutes, after [lesson 07](../notebooks/07_recompute.ipynb). The stretch takes 9 minutes more.*
  zh: |-
    *约 21 分钟，在[第 07 课](../notebooks/07_recompute.ipynb)之后做。进阶题另需 9 分钟。*
- en: |-
    Each of the lesson's three fixes should give the same gradients in less memory. It is easy to write a version that
    changes the gradients, or that saves no memory, so every check here tests both.
  zh: |-
    课上的三种办法，都应该用更少的显存（GPU memory）得到相同的梯度。可一不小心就会写成改变了梯度、或者根本不省显存的版本，所以这里每项检查两样都测。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: accumulate without a mean of means
  zh: |-
    ## 1 · 热身：累积梯度，但别对均值再求均值
- en: |-
    `micro_batches` is a list of pairs `(inputs, targets)`. `model(inputs)` gives logits, tokens × vocabulary, and
    `targets` holds the right token for each. A target of **−100** means "ignore this one". Trainers give it to padding
    and to the prompt, and `F.cross_entropy` skips it.
  zh: |-
    `micro_batches` 是由 `(inputs, targets)` 组成的列表。`model(inputs)` 给出 logits，形状是 token 数 × 词表（vocabulary）大小；`targets` 是每个位置的正确 token。目标为 **−100** 表示“忽略这一个”。训练框架把它用在填充（padding）和提示词上，`F.cross_entropy` 会跳过它。
- en: |-
    Leave in the model's parameters the gradient of the mean loss over *all* the targets that count, as one large batch
    would. There is nothing to return. The budget holds one micro-batch's activations, and a little more.
  zh: |-
    要像一个大 batch 那样，在模型参数上留下*所有*有效目标的平均损失的梯度。不需要返回任何东西。预算只比一个 micro-batch 的激活值（activations）多一点。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    Count the targets that are not −100 first, over all the micro-batches. That needs no forward pass.
  zh: |-
    先数出所有 micro-batch 里不是 −100 的目标有多少个。这不需要前向传播（forward pass）。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    For each micro-batch, take the loss with `reduction="sum"`, divide it by that count, and call `backward()` before
    you go on to the next.
  zh: |-
    对每个 micro-batch，用 `reduction="sum"` 求损失，除以这个总数，调用 `backward()`，然后再处理下一个。
- en: |-
    ## 2 · A chunked loss that trains
  zh: |-
    ## 2 · 能训练的分块损失
- en: |-
    The lesson's chunked loss ran under `no_grad`. Write one for training.
  zh: |-
    课上的分块损失（chunked loss）是在 `no_grad` 下运行的。请写一个用于训练的。
- en: |-
    - `hidden` is batch × length × width, from the last layer. `head` is the `nn.Linear` that turns it into logits.
    - `labels` is batch × length, as transformers takes it: the token at each place, or −100. So the logits at one place
      are scored against the label at the *next* place in the same sequence.
    - Return the mean loss over the labels that are scored. The check calls `backward()` on it, and compares the
      gradients of `hidden` and of the head with those from transformers' own loss.
  zh: |-
    - `hidden` 来自最后一层，形状是 batch × 长度 × 宽度。`head` 是把它变成 logits 的 `nn.Linear`。
    - `labels` 的形状是 batch × 长度，与 transformers 的约定相同：每个位置是该处的 token，或者 −100。所以某个位置的 logits，要对照同一序列中*下一个*位置的标签来打分。
    - 返回参与打分的那些标签的平均损失。检查会对它调用 `backward()`，再把 `hidden` 和输出头（head）的梯度与 transformers 自带损失的结果比较。
- en: |-
    Make logits for no more than `chunk` tokens at a time. On 4 × 256 tokens with a vocabulary of 2,048 and chunks of
    64, your budget for both passes is **4 MiB**. One copy of all the logits would take 8 MiB.
  zh: |-
    每次最多为 `chunk` 个 token 生成 logits。在 4 × 256 个 token、词表大小 2,048、每块 64 个的条件下，前向加反向的预算是 **4 MiB**。一份完整的 logits 就要 8 MiB。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Start from the lesson's loop, and get the loss right first. Shift within each sequence *before* you flatten, and
    divide by the number of targets that count.
  zh: |-
    从课上的循环出发，先把损失算对。要在展平*之前*、在每条序列内部错开一位，再除以有效目标的个数。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    That will be right, and over budget: autograd keeps every chunk's probabilities. Put one chunk's work in a function,
    and call it as `checkpoint(function, some_hidden, some_targets, use_reentrant=False)`.
  zh: |-
    这样结果是对的，但会超预算：autograd 保留了每一块的概率。把一块的计算放进一个函数，然后这样调用：`checkpoint(function, some_hidden, some_targets, use_reentrant=False)`。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    Both the head and the loss belong inside that function. Whatever goes in or comes out is kept.
  zh: |-
    输出头和损失都应该放在这个函数里面。凡是传进去或传出来的，都会被保留。
- en: |-
    ## 3 · Stretch: checkpoint less often
  zh: |-
    ## 3 · 进阶：少设几个检查点
- en: |-
    Checkpointing every layer still keeps one tensor per layer. In a deep enough model, those are the peak. You can keep
    fewer, and it costs no more arithmetic.
  zh: |-
    每层都设梯度检查点（gradient checkpointing），仍然要每层保留一个张量。模型足够深时，它们就是峰值（peak）。其实可以保留得更少，而且不增加计算量。
- en: |-
    `layers` is a list of modules, of any length. Return the result of running `x` through them in order, such that:
  zh: |-
    `layers` 是任意长度的模块列表。返回 `x` 依次通过它们的结果，要求：
- en: |-
    - the backward pass gives the same gradients, also when `x` itself requires none, as under LoRA;
    - no layer runs more than twice;
    - 64 layers, each of which saves two tensors the size of `x`, peak at no more than **40** such tensors. Without
      checkpointing they would take over 128, and with a checkpoint at every layer over 64.
  zh: |-
    - 反向传播（backward pass）得到的梯度不变，即使 `x` 本身不需要梯度（LoRA 就是这样）；
    - 任何一层最多运行两次；
    - 64 层、每层保存两个与 `x` 一样大的张量时，峰值不超过 **40** 个这样的张量。不用检查点会超过 128 个，每层都设检查点会超过 64 个。
- en: |-
    A checkpoint can wrap several layers. It keeps the group's input, and the backward pass runs the whole group again.
  zh: |-
    一个检查点可以包住好几层。它保留这一组的输入，反向传播时把整组重算一遍。
- en: |-
    With groups of $g$ you keep $64 / g$ inputs, plus $2g$ tensors for the one group that is being run again. Which $g$
    makes that small?
  zh: |-
    每组 $g$ 层时，要保留 $64 / g$ 个输入，再加上正在重算的那一组的 $2g$ 个张量。$g$ 取多少能让总数较小？
- en: |-
    `torch.nn.Sequential(*some_layers)` makes a group into one function. If you write your own, beware: it is called
    again in the backward pass, when your loop's variables hold their last values.
  zh: |-
    `torch.nn.Sequential(*some_layers)` 能把一组层变成一个函数。如果自己写，要当心：它在反向传播时会被再次调用，而那时循环变量已经是最后一轮的值了。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [08 · What do ZeRO and offload move?](../notebooks/08_zero_and_offload.ipynb)
  zh: |-
    **下一课**：[08 · ZeRO 和卸载挪走了什么？](../notebooks/08_zero_and_offload.ipynb)
- en: |-
    This runs the head twice. Liger's loss avoids that: it works out each chunk's gradients during the forward pass,
    while the logits are still in memory, and keeps those instead.
  zh: |-
    这样输出头要算两遍。Liger 的损失函数避免了这一点：它趁 logits 还在显存里，在前向传播时就算出每一块的梯度，改为保留梯度。
- en: |-
    With groups of about $\sqrt{n}$ layers, memory grows as $\sqrt{n}$. transformers does not do this, because a real
    layer saves many times the size of its input: with two such layers in memory at once, you would lose most of what you
    gained.
  zh: |-
    每组约 $\sqrt{n}$ 层时，显存按 $\sqrt{n}$ 增长。transformers 没有这样做，因为真实的一层保存的东西是其输入的许多倍：只要显存里同时有两层，省下的就大半赔回去了。
