format: 1
passages:
- en: |-
    # 10 · Why did it die halfway?
  zh: |-
    # 10 · 为什么跑到一半挂了？
- en: |-
    *About 33 minutes.*
  zh: |-
    *约 33 分钟。*
- en: |-
    The case: [**Out of memory at 50%**](../docs/cases/out-of-memory-at-50-percent.md). A LoRA run on two V100s trains
    for hours, and is out of memory halfway. Its **cutoff**, the length at which samples are truncated, is 100,000
    tokens, and lowering it to 4,096 fixes the run. But every sample was "far below 100,000", so how can the cutoff
    matter?
  zh: |-
    案例：[**跑到 50% 时 OOM**](../docs/cases/out-of-memory-at-50-percent.md)。两张 V100 上的 LoRA 训练跑了几个小时，到一半时 OOM 了。它的**截断长度**（cutoff），也就是样本超过多长就被截断，设的是 100,000 个 token，降到 4,096 之后问题就解决了。可每条样本都“远不到 100,000”，截断长度怎么会有影响？
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    So far all our samples have had the same length. Real ones do not. Here are parts of five public data sets, as
    LLaMA-Factory ships them, counted with our model's tokenizer.
  zh: |-
    到目前为止，我们的样本都一样长，真实的样本可不是这样。下面是 LLaMA-Factory 自带的五个公开数据集的片段，用我们模型的分词器（tokenizer）统计了长度。
- en: |-
    The few long samples on the right are the **tail**. We will train on the web pages, one sample per step and in their
    own order, with two layers of our model and only **1.75 GiB** of memory. Lesson 00's formula gives you the memory
    for a sample.
  zh: |-
    右边那少数几条长样本就是**长尾**（tail）。我们用其中的网页数据来训练，每步一条，保持原有顺序，模型只取两层，显存（GPU memory）只给 **1.75 GiB**。用第 00 课的公式可以算出一条样本要多少显存。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    `memory_cap` simulates a small card. On a GPU it sets PyTorch's own limit; on a CPU it counts the tensors and raises
    the same error. The samples have their real lengths, and random tokens.
  zh: |-
    `memory_cap` 用来模拟一张小卡。在 GPU 上，它设置的是 PyTorch 自己的上限；在 CPU 上，它统计张量并抛出同样的错误。样本的长度是真实的，token 是随机的。
- en: |-
    The first line is lesson 06's fix, without which a GPU would fall back to the math kernel. It copies the keys and
    values for every head, which is why the formula above has 8 tensors of the hidden size.
  zh: |-
    第一行是第 06 课的解决办法，没有它，GPU 会退回到 math kernel。它为每个头复制一份键和值，所以上面的公式里有 8 个隐藏维度大小的张量。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    Memory does not add up from step to step. Each step's peak depends on its own sample, and the run dies on the first
    sample that is too long, which need not be the longest.
  zh: |-
    显存不会一步步累积。每一步的峰值（peak）只取决于它自己的样本，训练会死在第一条过长的样本上，而它未必是最长的那条。
- en: |-
    So a run is as large as its **worst batch**. Trainers shuffle the samples, so the step at which it fails looks
    random. To find out in a minute and not in six hours, train on your longest samples first.
  zh: |-
    所以一次训练要多少显存，由它**最坏的 batch** 决定。训练框架会打乱样本，因此在哪一步失败看起来是随机的。想一分钟就知道结果，而不是等六个小时，就先拿最长的样本来训练。
- en: |-
    ### Padding
  zh: |-
    ### 填充
- en: |-
    A batch is a rectangle, so its shorter samples are padded to the length of its longest, and padding costs the same
    memory and time as text. There are two ways to waste less. **Sorting** puts samples of similar length together.
    **Packing** joins several samples into one long sequence.
  zh: |-
    batch 是个矩形，所以较短的样本都要填充（padding）到最长那条的长度，而填充花的显存和时间与正文一样多。减少浪费有两种办法。**按长度排序**（sorting）把长度相近的样本放在一起。**打包**（packing）把几条样本拼成一条长序列。
- en: |-
    Over the whole set, about half of the plain run's work is padding, and both fixes remove nearly all of it. But look
    at the last column. Sorting does not shrink the worst batch, which still holds the longest sample. And packing makes
    *every* batch as large as the cutoff allows, so it needs a smaller batch size.
  zh: |-
    就整个数据集而言，普通做法约有一半的工作花在填充上，两种办法都能把它几乎全部去掉。但请看最后一列。排序不会缩小最坏的 batch，它仍然包含最长的样本。打包则让*每个* batch 都大到截断长度允许的上限，所以需要更小的 batch size。
- en: |-
    ### Packed texts must not see each other
  zh: |-
    ### 打包在一起的文本不能互相看见
- en: |-
    Attention looks at everything earlier in the sequence, and a packed sequence holds other texts there. We can test
    for that: a text's loss must be the same whether it is packed or alone.
  zh: |-
    注意力会看序列里排在前面的所有内容，而在打包的序列里，前面是别的文本。这一点可以测试：一段文本不管是被打包还是单独输入，损失都必须相同。
- en: |-
    The fix has two parts. `position_ids` that start again at 0 tell transformers where each text begins, and it masks
    the rest. And a label of -100, which means "do not score this token", goes on each text's first token, or the end of
    one text would be asked to predict the start of the next.
  zh: |-
    解决办法分两部分。让 `position_ids` 重新从 0 开始，transformers 就知道每段文本从哪里起头，并把其余的遮住。再把每段文本第一个 token 的标签设为 -100，意思是“这个 token 不计分”，否则模型就得用上一段的结尾去预测下一段的开头。
- en: |-
    With the boundaries marked, the loss is the same. Without them it is a different number, here even a *better* one,
    so the model is learning something else and nothing warns you.
  zh: |-
    标出边界后，损失就一样了。不标边界则是另一个数，在这里甚至还*更好*，可见模型学的是别的东西，而且没有任何警告。
- en: |-
    <details><summary>Note: when transformers ignores the boundaries</summary>
  zh: |-
    <details><summary>注：transformers 什么时候会忽略边界</summary>
- en: |-
    It reads them only when there is no `attention_mask` and no KV cache. Pass either, and the texts see each other
    again.
  zh: |-
    只有在既没有 `attention_mask` 也没有 KV cache 时，它才会识别边界。传入其中任何一个，文本就又能互相看见了。
- en: |-
    ### Evaluation has a peak of its own
  zh: |-
    ### 评估有它自己的峰值
- en: |-
    One more thing stops runs halfway: the first **evaluation**, when the trainer scores samples that it does not train
    on. It keeps no activations, but it still makes the logits. And it has its own batch size, which is 8 by default. If
    your run always dies at the step that `eval_steps` names, this is why. The "Extra" below measures it.
  zh: |-
    还有一件事会让训练半途而废：第一次**评估**（evaluation），也就是训练框架给不参与训练的样本打分。评估不保留激活值，但照样要生成 logits。而且它有自己的 batch size，默认是 8。如果你的训练总是死在 `eval_steps` 指定的那一步，原因就在这里。下面的“选读”实测了这一点。
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    Now the case: Llama-3-8B in fp16, with checkpointing, one sample at a time on each 32 GB card. A V100 may get the
    math kernel (lesson 06), so we draw both. The grey line is the longest sample among the tool calls above.
  zh: |-
    回到案例：fp16 的 Llama-3-8B，开着梯度检查点（gradient checkpointing），每张 32 GB 的卡一次一条样本。V100 可能会用到 math kernel（第 06 课），所以两种情况都画出来。灰线是上面工具调用数据里最长的样本。
- en: |-
    So the cutoff of 100,000 reserved no memory. It only let long samples through, and one of those can stop the run.
  zh: |-
    可见 100,000 的截断长度没有预留任何显存。它只是把长样本放了进来，而一条这样的样本就能让训练停下。
- en: |-
    One puzzle is left. The run had three epochs, so at 50% every sample had already fitted once. Why would it fail the
    second time? Look at the two lengths in each line above. Between "safe" and "out of memory", a sample may fit in one
    epoch and not in the next. Lesson 11 shows why.
  zh: |-
    还剩一个疑问。那次训练有三个 epoch，所以跑到 50% 时，每条样本都已经放下过一次了。为什么第二次会失败？请看上面每一行里的两个长度。在“safe”（安全）和“out of memory”之间，一条样本可能这个 epoch 放得下，下个 epoch 就放不下。原因见第 11 课。
- en: |-
    Either way, the fix is a lower cutoff. Here is what it costs:
  zh: |-
    不管怎样，解决办法都是降低截断长度。它的代价如下：
- en: |-
    A cutoff of 2,048 truncates one sample in 300, and nearly halves the peak. A lower one saves little more, and loses
    many tokens. The case's 4,096 is safe with a fused kernel. With the math kernel it is just over the safe length.
  zh: |-
    截断长度取 2,048，每 300 条样本只截断一条，峰值却几乎减半。再往下调省不了多少，还会丢掉很多 token。案例里的 4,096 在用融合 kernel 时是安全的；用 math kernel 时则刚好超过安全长度。
- en: |-
    Remember what truncation removes:
    the *end* of the sample, which is where the answer is. It is often better to drop the few long samples, or to split
    them.
  zh: |-
    别忘了截断去掉的是什么：是样本的*结尾*，而答案正在那里。更好的做法往往是丢掉那少数几条长样本，或者把它们拆开。
- en: |-
    Start from "Fused attention", and set the length to 2,048. What batch size is safe if every batch may hold a sample
    that long? And with the chunked loss?
  zh: |-
    从“Fused attention”开始，把长度设为 2,048。如果每个 batch 都可能有这么长的样本，batch size 取多少才安全？用了分块损失（chunked loss）呢？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Batch 3 is safe. With the chunked loss, batch 10 is. At this length the logits are the largest component after the
    weights.
  zh: |-
    batch 为 3 是安全的。用分块损失可以到 10。在这个长度下，logits 是仅次于权重的最大部分。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    transformers, TRL
  zh: |-
    transformers、TRL
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    Cutoff
  zh: |-
    截断长度
- en: |-
    TRL: `max_length`. `Trainer` itself cuts nothing
  zh: |-
    TRL：`max_length`。`Trainer` 本身不做任何截断
- en: |-
    Sorting
  zh: |-
    按长度排序
- en: |-
    `train_sampling_strategy="group_by_length"` (`group_by_length=True` in older versions)
  zh: |-
    `train_sampling_strategy="group_by_length"`（旧版本里是 `group_by_length=True`）
- en: |-
    the same
  zh: |-
    同左
- en: |-
    Packing, with boundaries
  zh: |-
    带边界的打包
- en: |-
    TRL: `packing=True`, whose default strategy marks them
  zh: |-
    TRL：`packing=True`，其默认策略会标出边界
- en: |-
    `neat_packing: true`, which some releases refuse with a newer transformers. Plain `packing` does not mark them
  zh: |-
    `neat_packing: true`，有些版本搭配较新的 transformers 时会拒绝它。只设 `packing` 不会标出边界
- en: |-
    Evaluation's batch
  zh: |-
    评估的 batch
- en: |-
    `per_device_eval_batch_size=1`; `eval_on_start=True` to find out at once
  zh: |-
    `per_device_eval_batch_size=1`；设置 `eval_on_start=True` 可以马上知道结果
- en: |-
    Look at your tail before you train. This command reads a JSON or CSV file, and prints its longest samples, its
    padding and what each cutoff would lose:
  zh: |-
    训练之前先看看你的长尾。这条命令读取 JSON 或 CSV 文件，打印出最长的样本、填充的比例，以及每种截断长度会丢掉多少：
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. A run is as large as its **worst batch**: batch size × the longest sample. The mean tells you the time, and
       nothing about the memory.
    2. A cutoff reserves nothing. **Choose it from your data's tail** and your card's limit.
    3. Sorting and packing remove padding, not the peak. Packed texts need their **boundaries** marked.
  zh: |-
    1. 一次训练要多少显存，由它**最坏的 batch** 决定：batch size × 最长的样本。平均长度能告诉你耗时，却说明不了显存。
    2. 截断长度不预留任何显存。**要根据数据的长尾**和显卡的上限来选。
    3. 排序和打包去掉的是填充，不是峰值。打包的文本必须标出**边界**。
- en: |-
    ## Extra: the peak of an evaluation
  zh: |-
    ## 选读：评估的峰值
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>A batch has samples of 100, 200, 300 and 1,000 tokens. What share of it is padding?</summary>
  zh: |-
    <details><summary>一个 batch 里的样本分别有 100、200、300 和 1,000 个 token。填充占多大比例？</summary>
- en: |-
    It has 4 × 1,000 places and 1,600 real tokens, so 60% is padding.
  zh: |-
    共有 4 × 1,000 个位置，真实的 token 是 1,600 个，所以 60% 是填充。
- en: |-
    <details><summary>A run fails at step 500 every time, whatever the order of the data. What do you suspect?</summary>
  zh: |-
    <details><summary>不管数据顺序如何，训练每次都在第 500 步失败。你怀疑什么？</summary>
- en: |-
    The first evaluation. It has its own batch size, which is 8 unless you set it.
  zh: |-
    第一次评估。它有自己的 batch size，不设置就是 8。
- en: |-
    <details><summary>You switch packing on, and a run that used to fit is out of memory. Why?</summary>
  zh: |-
    <details><summary>打开打包之后，原本放得下的训练 OOM 了。为什么？</summary>
- en: |-
    Every sequence is now as long as the cutoff, so every batch is as large as the cutoff allows.
  zh: |-
    现在每条序列都和截断长度一样长，所以每个 batch 都大到了截断长度允许的上限。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Transformers: Padding and truncation](https://huggingface.co/docs/transformers/pad_truncation). The settings that
      pad short samples and cut long ones.
    - [Transformers: Padding-free
      training](https://github.com/huggingface/transformers/blob/6cae126355eba6e10b3471380048eb60cf546d92/docs/source/en/padding_free.md).
      How to pack samples together and tell the model where each one ends.
    - [TRL: Reducing memory usage](https://huggingface.co/docs/trl/v1.6.0/reducing_memory_usage). How to save memory in
      TRL by cutting or packing samples.
  zh: |-
    - [Transformers: Padding and truncation](https://huggingface.co/docs/transformers/pad_truncation)。填充短样本、截断长样本的各项设置。
    - [Transformers: Padding-free training](https://github.com/huggingface/transformers/blob/6cae126355eba6e10b3471380048eb60cf546d92/docs/source/en/padding_free.md)。如何把样本打包在一起，并告诉模型每条在哪里结束。
    - [TRL: Reducing memory usage](https://huggingface.co/docs/trl/v1.6.0/reducing_memory_usage)。在 TRL 中如何通过截断或打包样本来节省显存。
- en: |-
    **Lab:** [write a packer that does not leak, and choose a cutoff](../labs/10_data_lengths_lab.ipynb)
  zh: |-
    **实验**：[写一个不会串样本的打包器，并选定截断长度](../labs/10_data_lengths_lab.ipynb)
- en: |-
    **Next:** [11 · What is the error telling me?](11_the_error.ipynb)
  zh: |-
    **下一课**：[11 · 报错在告诉我什么？](11_the_error.ipynb)
