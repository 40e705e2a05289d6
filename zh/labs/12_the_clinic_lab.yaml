format: 1
passages:
- en: |-
    # Lab 12 · Make it fit, and show that it learns
  zh: |-
    # 实验 12 · 既要放得下，又要学得会
- en: |-
    *About 22 minutes, after [lesson 12](../notebooks/12_the_clinic.ipynb). The stretch takes 14 minutes more.*
  zh: |-
    *约 22 分钟，在[第 12 课](../notebooks/12_the_clinic.ipynb)之后做。进阶题另需 14 分钟。*
- en: |-
    In the lesson, `Trainer` did the work. Here you write it yourself: two fixes, a way to grade answers, and then a
    whole training step that has to stay under a budget. Fill each gap and run the cell. If you are stuck, open a hint.
  zh: |-
    课上的活是 `Trainer` 干的。这里由你自己来写：两个省显存（GPU memory）的办法、一个给回答打分的方法，最后是一个不能超预算的完整训练步。把每处空白补上，再运行单元格。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: trim the padding
  zh: |-
    ## 1 · 热身：裁掉填充
- en: |-
    A batch is a dict of three tensors, each of sequences × tokens:
  zh: |-
    一个 batch 是包含三个张量的字典，形状都是序列数 × token 数：
- en: |-
    A sequence with a question of three tokens and an answer of two
  zh: |-
    一条序列：问题三个 token，答案两个
- en: |-
    `[1, 1, 1, 1, 1, 0, 0, ...]`: 0 marks padding
  zh: |-
    `[1, 1, 1, 1, 1, 0, 0, ...]`：0 表示填充（padding）
- en: |-
    `[-100, -100, -100, 28, 29, -100, -100, ...]`: -100 means "no loss here"
  zh: |-
    `[-100, -100, -100, 28, 29, -100, -100, ...]`：-100 表示“这里不算损失”
- en: |-
    Someone has padded every sequence to 64 tokens. Return the batch without the columns that no sequence needs.
  zh: |-
    有人把每条序列都填充到了 64 个 token。去掉所有序列都用不到的那些列，返回这个 batch。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    The sum of a row of the mask is that sequence's real length.
  zh: |-
    掩码（mask）某一行的和，就是那条序列的实际长度。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    Find the largest of those lengths, and take `tensor[:, :longest]` of all three tensors.
  zh: |-
    找出这些长度的最大值，对三个张量都取 `tensor[:, :longest]`。
- en: |-
    ## 2 · Split the batch
  zh: |-
    ## 2 · 拆分 batch
- en: |-
    You are given a `Setup` for one GPU, and a budget in bytes. Return the same setup with the **largest** `batch_size`
    whose estimated peak is within the budget. Set `grad_accumulation` so that the effective batch stays exactly as it
    was. If nothing fits, return `None`.
  zh: |-
    给你一个单卡的 `Setup`，以及以字节计的预算。返回同一个配置，但把 `batch_size` 改成估算峰值（peak）不超预算的**最大**值。同时设置 `grad_accumulation`，让等效 batch 与原来完全相同。如果怎样都放不下，返回 `None`。
- en: |-
    The effective batch is `setup.batch_size * setup.grad_accumulation`. Only a batch size that divides it can keep it.
  zh: |-
    等效 batch 是 `setup.batch_size * setup.grad_accumulation`。只有能整除它的 batch size 才能保持它不变。
- en: |-
    Try those sizes from the largest down. `setup.replace(...)` makes a changed copy, and `estimate(copy).peak_bytes`
    gives its peak.
  zh: |-
    从大到小逐个尝试。`setup.replace(...)` 生成修改过的副本，`estimate(copy).peak_bytes` 给出它的峰值。
- en: |-
    ## 3 · Grade the answers
  zh: |-
    ## 3 · 给回答打分
- en: |-
    A falling loss does not prove that a model gets anything right. You are given its `logits` (sequences × tokens ×
    vocabulary) and the `labels`. Return the fraction of samples, from 0 to 1, in which the highest score goes to the
    right token at **every** place of the answer. Remember that the logits at one place predict the token at the *next*.
  zh: |-
    损失在下降，并不能证明模型答对了什么。给你它的 `logits`（序列数 × token 数 × 词表大小）和 `labels`。返回这样的样本所占的比例，取值从 0 到 1：在答案的**每一个**位置上，得分最高的都是正确的 token。记住，某个位置的 logits 预测的是*下一个*位置的 token。
- en: |-
    `logits.argmax(dim=-1)` gives the guesses. Drop their last column and the labels' first, and the two line up.
  zh: |-
    `logits.argmax(dim=-1)` 给出模型的猜测。去掉它的最后一列和标签的第一列，两者就对齐了。
- en: |-
    Count a place as right if its label is -100. Then a sample is right if `.all(dim=1)` of its places are.
  zh: |-
    标签为 -100 的位置都算对。然后对各位置取 `.all(dim=1)`，全对的样本才算对。
- en: |-
    ## 4 · Stretch: fit, and still learn
  zh: |-
    ## 4 · 进阶：放得下，也学得会
- en: |-
    This step is correct, and far too large:
  zh: |-
    这个训练步是对的，但占的显存太多了：
- en: |-
    The model is a tiny Llama, and the batch has 16 sequences padded to 64 tokens, with answers of different lengths.
    Write a step that makes the **same update** and takes at most **6 MiB** above the weights and the optimizer's state.
    The check measures that. Then it trains the model with your step, on a generated task, and grades it on samples that
    it never saw.
  zh: |-
    模型是一个很小的 Llama，batch 里有 16 条序列，都填充到 64 个 token，答案长短不一。请写一个训练步，做出**相同的更新**，而在权重和优化器状态（optimizer state）之外最多只占 **6 MiB**。检查会测量这一点，然后用你的训练步在一个生成的任务上训练模型，再用它从没见过的样本给它打分。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Start with the three lines above, and the check tells you how far over you are. Then apply one fix at a time, as the
    lesson did: first `trimmed`, and then micro-batches.
  zh: |-
    先从上面那三行开始，检查会告诉你超了多少。然后像课上那样一次改一处：先用 `trimmed`，再拆成 micro-batch。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Call `backward()` on each micro-batch before you start the next, so that its activations are freed. Update once, at
    the end.
  zh: |-
    每个 micro-batch 都先调用 `backward()`，再开始下一个，这样它的激活值（activations）才会释放。最后只更新一次。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    `model(...).loss` is a mean over the labels that are not -100. Multiply it by this micro-batch's share of all such
    labels in the batch.
  zh: |-
    `model(...).loss` 是对不为 -100 的标签求的均值。把它乘以这个 micro-batch 在整个 batch 的此类标签中所占的比例。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [the planner](../notebooks/planner.ipynb), for your own next run. Or go on to part two, with
    [13 · How do people train on 100,000 tokens?](../notebooks/13_long_context.ipynb)
  zh: |-
    **接下来**：用[规划器](../notebooks/planner.ipynb)规划你自己的下一次训练。或者进入第二部分：[13 · 别人是怎么训练 100,000 个 token 的？](../notebooks/13_long_context.ipynb)
- en: |-
    Checkpointing would not be enough here. With two narrow layers the largest component is the logits, and only fewer
    tokens at once, or a chunked loss, can reduce that.
  zh: |-
    在这里，光靠梯度检查点（gradient checkpointing）是不够的。模型只有很窄的两层，最大的部分是 logits，而能减小它的只有一次少算些 token，或者用分块损失（chunked loss）。
