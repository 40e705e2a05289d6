format: 1
passages:
- en: |-
    # 15 · What do DPO and GRPO add?
  zh: |-
    # 15 · DPO 和 GRPO 多出了什么？
- en: |-
    *About 32 minutes, after lessons 03 and 07.*
  zh: |-
    *约 32 分钟，请先学完第 03 课和第 07 课。*
- en: |-
    [Our five cases](../docs/cases/README.md) all train on given texts, so this lesson starts from
    [a public report on TRL](https://github.com/huggingface/trl/issues/4511). Its author trains with GRPO, halves the
    batch size and doubles the accumulation, just as lesson 07 advises. The memory hardly changes, and they ask why.
  zh: |-
    [我们的五个案例](../docs/cases/README.md)都是在给定的文本上训练，所以这一课从 [TRL 的一份公开问题报告](https://github.com/huggingface/trl/issues/4511)讲起。报告的作者用 GRPO 训练，照第 07 课的建议把 batch size 减半、梯度累积（gradient accumulation）加倍。显存（GPU memory）却几乎没变，于是来问为什么。
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    So far the model has learned to predict given texts. That is **supervised fine-tuning (SFT)**. Two other
    **objectives** often follow it:
  zh: |-
    到目前为止，模型学的都是预测给定的文本，这叫**监督微调**（supervised fine-tuning，SFT）。它之后常常还跟着另外两种**训练目标**（objective）：
- en: |-
    - **DPO** (direct preference optimization) learns from **pairs**: a prompt with a *chosen* answer, and the same
      prompt with a *rejected* answer. It compares the model with a **reference model**, which is the model as it was
      before this training.
    - **GRPO** (group relative policy optimization) has only prompts. The model writes several **completions** for each.
      A **reward function** grades them, and the model learns from those that are better than the rest of their group.
  zh: |-
    - **DPO**（direct preference optimization，直接偏好优化）从**偏好对**（pair）中学习：同一个提示词（prompt），配一个*被选中*（chosen）的回答和一个*被拒绝*（rejected）的回答。它拿模型与**参考模型**（reference model）比较，后者就是这次训练之前的模型。
    - **GRPO**（group relative policy optimization，组相对策略优化）只有提示词。模型为每个提示词写出几个**生成结果**（completion），由**奖励函数**（reward function）打分，模型再向组内得分较高的那些学习。
- en: |-
    So DPO has two sequences and two models. Take LoRA with checkpointing, and call the peak of an SFT step on one
    sequence 100%.
  zh: |-
    所以 DPO 有两条序列、两个模型。取开了梯度检查点（gradient checkpointing）的 LoRA，把一条序列上一步 SFT 的峰值（peak）记为 100%。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    ### DPO
  zh: |-
    ### DPO
- en: |-
    A sequence's **log-probability** is the sum, over its tokens, of the log of the probability that the model gave to
    each. DPO needs four: those of the two answers, from the model and from the reference model. Its loss falls when
    the chosen answer has gained more on the reference than the rejected one has.
  zh: |-
    序列的**对数概率**（log-probability），是把模型给其中每个 token 的概率取对数再求和。DPO 需要四个：两个回答，各由模型和参考模型算一次。与参考模型相比，被选中的回答比被拒绝的回答提升得越多，损失就越低。
- en: |-
    Under LoRA the model's own weights never change. So to get the reference model, we only switch the adapters off.
  zh: |-
    用 LoRA 时，模型本身的权重从不改变。所以只要关掉适配器（adapter），就得到了参考模型。
- en: |-
    New adapters change nothing yet, so both gains are zero, and the first loss is always log 2. And the reference pass
    saves nothing for the backward pass: it costs time, but little memory.
  zh: |-
    新的适配器还没改变任何东西，所以两个提升量都是零，第一次的损失总是 log 2。另外，参考模型的前向传播（forward pass）不为反向传播（backward pass）保存任何东西：它花时间，但几乎不占显存。
- en: |-
    Now whole steps, on [lesson 00](00_where_memory_goes.ipynb)'s scale model. With `objective="dpo"`, `sweep` runs the
    `DPOTrainer` of the TRL library, and `batch_size` counts pairs. TRL makes its log-probabilities in chunks, as in
    lesson 07, so we give SFT the same loss.
  zh: |-
    现在在[第 00 课](00_where_memory_goes.ipynb)的缩比模型（scale model）上跑完整的训练步。设置 `objective="dpo"` 后，`sweep` 运行的是 TRL 库的 `DPOTrainer`，`batch_size` 数的是偏好对。TRL 像第 07 课那样分块计算对数概率，所以我们给 SFT 也用同样的损失函数。
- en: |-
    That is far from double. The logits (pink) and the activations (orange) do double, but with checkpointing they were
    small. In full fine-tuning the weights change, so the reference has to be a real copy (dark blue). It needs no
    gradients and no optimizer state.
  zh: |-
    远没有翻倍。logits（粉色）和激活值（activations；橙色）确实翻倍了，但开着梯度检查点，它们本来就小。全量微调（full fine-tuning）时权重会变，所以参考模型必须是一份真正的副本（深蓝）。它不需要梯度，也不需要优化器状态（optimizer state）。
- en: |-
    ### GRPO
  zh: |-
    ### GRPO
- en: |-
    GRPO has to generate its training data, one token at a time. Each new token looks back at the keys and values of all
    the earlier ones. The model stores those in the **KV cache**, so that it need not compute them again. SFT and DPO
    have no such cache. Let's generate, and look inside it.
  zh: |-
    GRPO 得自己生成训练数据，一次一个 token。每个新 token 都要回看前面所有 token 的 key 和 value。模型把它们存在 **KV cache** 里，免得重算。SFT 和 DPO 没有这样的缓存。我们生成一段，看看里面有什么。
- en: |-
    The cache grows with the sequences and with their length. So how many sequences does TRL generate at once? Let's
    repeat the report's experiment in its `GRPOTrainer`. There, `batch_size` counts completions, and `generations` is the
    number of completions per prompt. Of each sequence's 48 tokens, 8 are the prompt.
  zh: |-
    缓存随序列的条数和长度增长。那么 TRL 一次生成多少条序列？我们在它的 `GRPOTrainer` 里重做那份报告的实验。这里 `batch_size` 数的是生成结果，`generations` 是每个提示词的生成结果数。每条序列有 48 个 token，其中 8 个是提示词。
- en: |-
    The figure shows generation, and then two of the micro-batches. The KV cache (yellow) is the same on both sides,
    because **TRL generates for all the micro-batches of a step at once**: batch size × accumulation sequences. Once
    generation is the peak, a smaller batch with more accumulation saves nothing. That is also the answer that the report got.
  zh: |-
    图上先是生成阶段，然后是其中两个 micro-batch。两边的 KV cache（黄色）一样大，因为 **TRL 会一次性为一步里的所有 micro-batch 做生成**：共 batch size × 累积步数条序列。一旦峰值出现在生成阶段，调小 batch、加大累积就什么也省不了。那份报告得到的答复也是如此。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    DPO adds the batch's components once more, and in full fine-tuning the weights once more.
  zh: |-
    DPO 把随 batch 变化的各部分再加一份；全量微调时，权重也再加一份。
- en: |-
    GRPO frees its cache before it trains, so its peak is the *larger* of two things, and not their sum. We take what one
    completion needs in training from the first run, and work out the cache from the model's shape. On a GPU in fp32,
    the layer that is running also copies its keys and values for every head (lesson 06).
  zh: |-
    GRPO 在训练之前就释放了缓存，所以它的峰值是两者中*较大*的那个，而不是两者之和。一个生成结果在训练时需要多少，我们取自第一次运行；缓存则根据模型结构算出来。在 GPU 上用 fp32 时，正在运行的那一层还会为每个头复制一份键和值（第 06 课）。
- en: |-
    `generations` is not in the formula. With fewer completions per prompt, TRL fills the same step with more prompts.
  zh: |-
    公式里没有 `generations`。每个提示词的生成结果少了，TRL 就用更多的提示词把这一步填满。
- en: |-
    The formula leaves out the **prefill**, the first pass of generation, which reads all the prompts at once. It holds
    one layer's activations for every prompt token. With long prompts and short completions, that can be the peak.
  zh: |-
    公式略去了 **prefill**（预填充），即生成时的第一次前向传播，它一次读入所有提示词，要为每个提示词 token 持有一层的激活值。提示词长而生成结果短时，峰值可能就在这里。
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    Generation is also slow. Each new token needs a pass of its own, which reads all the weights and the whole cache. So
    many people generate with **vLLM**, a library that is built for it. On the same card, vLLM takes a fixed share of the
    memory, for a cache and for *its own copy of the weights*. That share is `rollout_share`. We have not run vLLM: the
    estimate simply sets the share aside.
  zh: |-
    生成还很慢。每个新 token 都要单独做一次前向传播，读一遍全部权重和整个缓存。所以很多人用专为生成设计的库 **vLLM**。在同一张卡上，vLLM 会占去固定比例的显存，用来放缓存和*它自己的一份权重*。这个比例就是 `rollout_share`。我们没有运行过 vLLM：估算只是把这部分留出来。
- en: |-
    Start from "GRPO, batch 2, accumulation 32". Try these one at a time: batch 1 with accumulation 64; 4 completions per
    prompt; accumulation 16. Which lowers the peak? Then go back, and choose Llama-3-8B, a model of nearly the same size.
    Why does it not fit?
  zh: |-
    从“GRPO, batch 2, accumulation 32”开始，逐个尝试：batch 为 1、累积 64 步；每个提示词 4 个生成结果；累积 16 步。哪一个能降低峰值？然后恢复原样，选大小几乎相同的 Llama-3-8B。它为什么放不下？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    The peak starts at 28.7 GiB, and the first two changes leave it there. Only accumulation 16 lowers it, to 21.6 GiB,
    because half as many completions are generated at once. Llama-3-8B takes 47.8 GiB. It has 8 key-value heads where
    Qwen2.5-7B has 4, and more layers, so its cache takes 128 KiB per token against 56 KiB.
  zh: |-
    峰值起初是 28.7 GiB，前两项改动都没让它变化。只有累积 16 步把它降到了 21.6 GiB，因为一次生成的条数少了一半。Llama-3-8B 要 47.8 GiB。它有 8 个 key-value 头，Qwen2.5-7B 只有 4 个，而且它的层数更多，所以每个 token 的缓存是 128 KiB，后者是 56 KiB。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    These are TRL 1.20's names. `trl_settings(setup)` writes a whole script for either objective.
  zh: |-
    下面是 TRL 1.20 里的名称。`trl_settings(setup)` 可以为任一种训练目标写出完整的脚本。
- en: |-
    To do this
  zh: |-
    想要
- en: |-
    Set, in `DPOConfig` or `GRPOConfig`
  zh: |-
    在 `DPOConfig` 或 `GRPOConfig` 里设置
- en: |-
    DPO: no second model under LoRA
  zh: |-
    DPO：用 LoRA 时不加载第二个模型
- en: |-
    Give the trainer `peft_config=...`, and no `ref_model`
  zh: |-
    给 trainer 传 `peft_config=...`，不传 `ref_model`
- en: |-
    DPO: no second model in full fine-tuning
  zh: |-
    DPO：全量微调时不加载第二个模型
- en: |-
    `precompute_ref_log_probs=True`, which scores all the data before training
  zh: |-
    `precompute_ref_log_probs=True`，它会在训练前先给全部数据打分
- en: |-
    GRPO: no reference model
  zh: |-
    GRPO：不用参考模型
- en: |-
    `beta=0.0`, the default. Any other value adds one, as in DPO
  zh: |-
    `beta=0.0`，即默认值。取其他值就会像 DPO 那样多出一个参考模型
- en: |-
    GRPO: shorter completions
  zh: |-
    GRPO：缩短生成结果
- en: |-
    `max_completion_length`. A completion that is cut off may lose its reward
  zh: |-
    `max_completion_length`。被截断的生成结果可能拿不到奖励
- en: |-
    GRPO: a smaller cache, with the same effective batch
  zh: |-
    GRPO：缩小缓存，等效 batch 不变
- en: |-
    `steps_per_generation`, a divisor of the accumulation
  zh: |-
    `steps_per_generation`，取累积步数的约数
- en: |-
    GRPO: vLLM on the same card
  zh: |-
    GRPO：在同一张卡上用 vLLM
- en: |-
    `steps_per_generation` is the setting for the report that we began with. It is the number of micro-batches that TRL
    generates for at once, and by default it equals the accumulation. Batch size × `steps_per_generation` × GPUs must
    stay a multiple of `num_generations`. To see what is in effect:
  zh: |-
    开头那份报告需要的设置就是 `steps_per_generation`。它是 TRL 一次为多少个 micro-batch 做生成，默认等于累积步数。batch size × `steps_per_generation` × GPU 数必须仍是 `num_generations` 的倍数。查看实际生效的值：
- en: |-
    A GRPO run may fit at first and run out of memory hours later, because the model learns to write longer completions.
    Plan for `max_completion_length`, as our estimates do. And if your trainer makes all the logits for its
    log-probabilities, as our few lines above did, add lesson 07's logits to every number here.
  zh: |-
    GRPO 训练可能起初放得下，几小时后却 OOM，因为模型学会了写更长的回答。请像我们的估算那样，按 `max_completion_length` 来规划。另外，如果你的训练框架像上面那几行代码一样，为求对数概率生成了全部 logits，那么这里的每个数都要再加上第 07 课的 logits。
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. **DPO** doubles the activations and the time. Its **reference model** takes no memory under LoRA, and is one more
       copy of the weights in full fine-tuning.
    2. **GRPO** generates for a whole step at once. Its **KV cache** grows with batch size × accumulation × length, so
       here accumulation does take memory.
    3. Find the **phase** of the peak first. If it is generation, no change to the training passes will lower it.
  zh: |-
    1. **DPO** 让激活值和耗时都翻倍。它的**参考模型**在 LoRA 下不占显存，在全量微调时是多一份权重。
    2. **GRPO** 一次性为一整步做生成。它的 **KV cache** 随 batch size × 累积步数 × 长度增长，所以在这里，梯度累积确实要占显存。
    3. 先找出峰值在哪个**阶段**。如果在生成阶段，训练部分怎么改都降不了它。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>SFT with LoRA just fits your card at batch size 4. Which batch size will about fit under DPO, at the same length?</summary>
  zh: |-
    <details><summary>用 LoRA 做 SFT，batch size 为 4 时你的卡刚好放得下。长度不变，改做 DPO，batch size 大约能取多少？</summary>
- en: |-
    Batch size 2. It counts pairs, so that is 4 sequences again, and the reference model takes no memory.
  zh: |-
    batch size 取 2。它数的是偏好对，所以仍是 4 条序列，而参考模型不占显存。
- en: |-
    <details><summary>A model has 32 layers and 8 key-value heads of size 128, in bf16. What does the cache of 32 completions of 2,048 tokens take?</summary>
  zh: |-
    <details><summary>一个 bf16 模型有 32 层、8 个维度为 128 的 key-value 头。32 个长 2,048 个 token 的生成结果，缓存要占多少？</summary>
- en: |-
    2 × 32 × 8 × 128 × 2 bytes = 128 KiB per token. For 32 × 2,048 tokens that is 8 GiB.
  zh: |-
    每个 token 是 2 × 32 × 8 × 128 × 2 字节 = 128 KiB。32 × 2,048 个 token 就是 8 GiB。
- en: |-
    <details><summary>Your GRPO run stops with an out-of-memory error inside <code>generate</code>. Will checkpointing or a chunked loss help?</summary>
  zh: |-
    <details><summary>你的 GRPO 训练在 <code>generate</code> 里报了 OOM。梯度检查点或分块损失有用吗？</summary>
- en: |-
    No. Both act on the training passes. Generate fewer completions at once, or shorter ones.
  zh: |-
    没用。两者都只作用于训练部分。请减少一次生成的条数，或者缩短生成长度。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Rafailov et al. (2023): Direct Preference Optimization](https://huggingface.co/papers/2305.18290). The loss, and
      why it needs a reference model.
    - [TRL: GRPO Trainer](https://huggingface.co/docs/trl/grpo_trainer). The method, from the DeepSeekMath paper, and
      every setting.
    - [TRL: Generate once per effective batch](https://github.com/huggingface/trl/pull/3283). The change that tied
      generation to the accumulation, and its reason: speed.
  zh: |-
    - [Rafailov et al. (2023): Direct Preference Optimization](https://huggingface.co/papers/2305.18290)。这种损失函数，以及它为什么需要参考模型。
    - [TRL: GRPO Trainer](https://huggingface.co/docs/trl/grpo_trainer)。这种出自 DeepSeekMath 论文的方法，以及每一项设置。
    - [TRL: Generate once per effective batch](https://github.com/huggingface/trl/pull/3283)。把生成与梯度累积绑在一起的那次改动，理由是速度。
- en: |-
    **Lab:** [write log-probabilities and a DPO loss under a memory budget](../labs/15_dpo_and_grpo_lab.ipynb)
  zh: |-
    **实验**：[在显存预算内写出对数概率和 DPO 损失](../labs/15_dpo_and_grpo_lab.ipynb)
- en: |-
    **Next:** this was the last lesson. Use [the planner](planner.ipynb) for your own next run.
    [The advice page](../docs/advice.md) has every verdict of the course.
  zh: |-
    **接下来**：这是最后一课。下次训练之前，可以用[规划器](planner.ipynb)算一算。[建议页](../docs/advice.md)汇总了课程里的所有结论。
