format: 1
passages:
- en: |-
    # Lab 15 · Log-probabilities and a DPO loss, under a budget
  zh: |-
    # 实验 15 · 预算之内的对数概率与 DPO 损失
- en: |-
    *About 19 minutes, after [lesson 15](../notebooks/15_dpo_and_grpo.ipynb). The stretch takes 10 minutes more.*
  zh: |-
    *约 19 分钟，在[第 15 课](../notebooks/15_dpo_and_grpo.ipynb)之后做。进阶题另需 10 分钟。*
- en: |-
    The lesson's DPO loss made all the logits, and held both answers' activations at once. Here you write a version that
    does neither. First, a short calculation for GRPO.
  zh: |-
    课上的 DPO 损失生成了全部 logits，还同时持有两个回答的激活值（activations）。在这里，你要写一个两样都不做的版本。先来一道关于 GRPO 的小计算题。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: how many completions fit?
  zh: |-
    ## 1 · 热身：放得下多少个生成结果？
- en: |-
    A GRPO run has `free_bytes` left for its KV cache, which is in bf16. Each sequence is a prompt of `prompt_len` tokens
    and a completion of `completion_len`. `shape` has the model's `layers`, `heads`, `kv_heads` and `head_dim`.
  zh: |-
    一次 GRPO 训练还剩 `free_bytes` 可供 bf16 的 KV cache 使用。每条序列由 `prompt_len` 个 token 的提示词（prompt）和 `completion_len` 个 token 的生成结果（completion）组成。`shape` 里有模型的 `layers`、`heads`、`kv_heads` 和 `head_dim`。
- en: |-
    Return the largest number of completions that it can generate at once. Each prompt has `generations` completions,
    and they must be generated together, so the answer is a multiple of that. It may be 0.
  zh: |-
    返回一次最多能生成多少个结果。每个提示词有 `generations` 个生成结果，它们必须一起生成，所以答案是这个数的倍数，也可能是 0。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    For each token, every layer stores a key and a value for each key-value head. A number takes 2 bytes.
  zh: |-
    对每个 token，每一层的每个 key-value 头都要存一个 key 和一个 value。每个数占 2 字节。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    With transformers, every completion has its own copy of the prompt's cache. Work out the bytes for one prompt with
    all its completions, and then how many whole prompts fit.
  zh: |-
    在 transformers 里，每个生成结果都有自己的一份提示词缓存。先算出一个提示词连同它所有生成结果的字节数，再算放得下几个完整的提示词。
- en: |-
    ## 2 · Log-probabilities without all the logits
  zh: |-
    ## 2 · 不生成全部 logits，求对数概率
- en: |-
    Return one number for each sequence: the sum of the log-probabilities of its *answer's* tokens.
  zh: |-
    为每条序列返回一个数：其中*回答部分*各 token 的对数概率（log-probability）之和。
- en: |-
    - `hidden` is batch × length × width, from the last layer. `head` is the `nn.Linear` that turns it into logits.
    - `tokens` is batch × length. The logits at one place score the token at the *next* place.
    - `is_answer` has the shape of `tokens`. It is true for the answer's tokens, and false for the prompt and the padding.
  zh: |-
    - `hidden` 来自最后一层，形状是 batch × 长度 × 宽度。`head` 是把它变成 logits 的 `nn.Linear`。
    - `tokens` 的形状是 batch × 长度。某个位置的 logits，是给*下一个*位置的 token 打分的。
    - `is_answer` 与 `tokens` 形状相同。回答的 token 处为真，提示词和填充（padding）处为假。
- en: |-
    The check also calls `backward()`. Make logits for no more than `chunk` tokens at a time. On 4 × 256 tokens with a
    vocabulary of 2,048 and chunks of 64, your budget for both passes is **4 MiB**. One copy of all the logits takes 8 MiB.
  zh: |-
    检查还会调用 `backward()`。每次最多为 `chunk` 个 token 生成 logits。在 4 × 256 个 token、词表（vocabulary）大小 2,048、每块 64 个的条件下，前向加反向的预算是 **4 MiB**。一份完整的 logits 就要 8 MiB。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    A token's log-probability is minus its cross-entropy. `F.cross_entropy(..., reduction="none")` gives one per token.
  zh: |-
    token 的对数概率就是它的交叉熵取负。`F.cross_entropy(..., reduction="none")` 为每个 token 给出一个值。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Shift `tokens` and `is_answer` by one place, and flatten. Work out one number per token, chunk by chunk. Then put the
    numbers back into rows, set those outside the answer to zero, and add up each row.
  zh: |-
    把 `tokens` 和 `is_answer` 错开一位，再展平。逐块为每个 token 算出一个数。然后把这些数还原成各行，回答之外的置零，再按行求和。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    As in lab 07, put the head and the cross-entropy in one function, and call it through `checkpoint`.
  zh: |-
    和实验 07 一样，把输出头（head）和交叉熵放进同一个函数，通过 `checkpoint` 调用它。
- en: |-
    ## 3 · Stretch: DPO in the memory of SFT
  zh: |-
    ## 3 · 进阶：用 SFT 的显存做 DPO
- en: |-
    `model` is a peft model with LoRA. `model(tokens)` returns one log-probability for each sequence. `chosen` and
    `rejected` hold the two sequences of each pair, in the same order.
  zh: |-
    `model` 是带 LoRA 的 peft 模型。`model(tokens)` 为每条序列返回一个对数概率。`chosen` 和 `rejected` 是每个偏好对的两条序列，顺序一致。
- en: |-
    Return the DPO loss, as a mean over the pairs. An answer's *gain* is its log-probability under the model, minus that
    under the reference model. One pair's loss is `-F.logsigmoid(beta * (chosen_gain - rejected_gain))`.
  zh: |-
    返回 DPO 损失，对各偏好对取平均。一个回答的*提升量*（gain），是它在模型下的对数概率减去它在参考模型（reference model）下的对数概率。一个偏好对的损失是 `-F.logsigmoid(beta * (chosen_gain - rejected_gain))`。
- en: |-
    The check calls `backward()`. Your budget for both passes is **1.4 times** what SFT takes on `chosen` alone. That
    leaves no room for a copy of the model, or for the activations of both answers at once.
  zh: |-
    检查会调用 `backward()`。前向加反向的预算，是只在 `chosen` 上做 SFT 的 **1.4 倍**。这既容不下一份模型副本，也容不下两个回答的激活值同时存在。
- en: |-
    Get the loss right first. Inside `with torch.no_grad(), model.disable_adapter():` the model is the reference model.
  zh: |-
    先把损失算对。在 `with torch.no_grad(), model.disable_adapter():` 里面，模型就是参考模型。
- en: |-
    The loss needs both answers' numbers before the backward pass can start. It does not need their activations. Which
    tool of lesson 07 keeps only a function's input, and makes the activations again later?
  zh: |-
    反向传播（backward pass）开始之前，损失需要两个回答的数值，却不需要它们的激活值。第 07 课的哪件工具只保留函数的输入，事后再重算激活值？
- en: |-
    Run `chosen` and `rejected` separately, each through `checkpoint(model, tokens, use_reentrant=False)`.
  zh: |-
    分开运行 `chosen` 和 `rejected`，各自通过 `checkpoint(model, tokens, use_reentrant=False)`。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [the planner](../notebooks/planner.ipynb), for your own next run.
  zh: |-
    **接下来**：用[规划器](../notebooks/planner.ipynb)规划你自己的下一次训练。
- en: |-
    TRL does the same, in tiles of at most 4,096 tokens. On a GPU it also skips the prompt's tokens before the head,
    which saves their arithmetic.
  zh: |-
    TRL 也是这么做的，每块最多 4,096 个 token。在 GPU 上，它还会在进入输出头之前跳过提示词的 token，省掉这部分计算。
- en: |-
    The backward pass now runs one answer again, frees it, and then runs the other. The price is one more forward pass.
    With checkpointing in every layer the activations are small already, so this gains less there.
  zh: |-
    现在反向传播会先重算一个回答，释放它，再重算另一个。代价是多一次前向传播（forward pass）。如果每层都开了梯度检查点（gradient checkpointing），激活值本来就小，这样做的收益也就小一些。
