format: 1
passages:
- en: |-
    # 12 · The clinic: can you make it fit?
  zh: |-
    # 12 · 门诊：你能让它放得下吗？
- en: |-
    *About 31 minutes. Short of time? Run every cell, but read only the sections marked ★: they take 20 minutes.*
  zh: |-
    *约 31 分钟。时间不够？运行所有单元格，但只读标有 ★ 的小节：它们需要 20 分钟。*
- en: |-
    So far we have trained on random tokens and watched the bytes. This time a model has to learn something, on a card
    that is far too small for the script that we were given. We will bring it under the limit one fix at a time, run it,
    and grade its answers. Then we give one of [the five cases](../docs/cases/README.md) to the doctor, and you can give
    it yours.
  zh: |-
    到目前为止，我们都是拿随机 token 训练，只盯着字节数。这一次模型得真正学会点东西，而对于拿到手的脚本来说，显卡小得太多了。我们会一次改一处，把它压到上限以内，运行它，再给它的回答打分。然后把[五个案例](../docs/cases/README.md)中的一个交给诊断工具（doctor），你也可以把自己的交给它。
- en: |-
    ## ★ The job
  zh: |-
    ## ★ 任务
- en: |-
    A warehouse gets its orders as sentences, and wants them as records. The data is **generated** by the folded
    cell below. Some samples are **held out**: the model never trains on them, and they name cities and goods that no
    training sample has. So it cannot pass by remembering.
  zh: |-
    一家仓库收到的订单是一句句话，它希望把订单变成结构化的记录。数据由下面折叠的单元格**生成**。有些样本被划为**留出集**（held-out set）：模型从不在它们上面训练，其中的城市和货物也没在任何训练样本里出现过。所以光靠死记是过不了关的。
- en: |-
    A sample is a question, its answer, and a token that means "the end". The **labels** are the tokens that the model
    is graded on. A label of -100 means "no loss here", so it learns to write answers and not questions.
  zh: |-
    一条样本由问题、答案和一个表示“结束”的 token 组成。**标签**（labels）是用来给模型计分的那些 token。标签为 -100 表示“这里不算损失”，这样模型学的是写答案，而不是写问题。
- en: |-
    ## ★ Guess
  zh: |-
    ## ★ 猜一猜
- en: |-
    The script that came with the job trains every weight in fp32, 16 samples at a time, each padded to 40 tokens "to be
    safe". Our pretend card has room for **700 MiB** of tensors, and the weights alone take 513.
  zh: |-
    随任务附带的脚本用 fp32 训练全部权重，每次 16 条样本，“为了保险”每条都填充（padding）到 40 个 token。我们假想的这张卡只放得下 **700 MiB** 的张量，而光权重就占了 513 MiB。
- en: |-
    ## ★ One fix at a time
  zh: |-
    ## ★ 一次只改一处
- en: |-
    The method is the whole course in one line: **measure, find the largest component that you can reduce, reduce it,
    and measure again.** One change at a time, or you will not know which of them worked.
  zh: |-
    方法只有一句话，也是整门课的精髓：**测量，找出你能减小的最大部分，减小它，再测量**。一次只改一处，否则你不会知道是哪一处起了作用。
- en: |-
    The optimizer's state alone is over the budget, and the gradients are still to come. No batch size can fix that:
    fewer weights must train. That is LoRA (lesson 03).
  zh: |-
    光优化器状态（optimizer state）就超了预算，梯度还没算上。这不是调 batch size 能解决的：必须少训练一些权重。那就是 LoRA（第 03 课）。
- en: |-
    Now it is the activations, which are paid per token (lesson 05). But first, do we need all those tokens? More than
    half of them are padding.
  zh: |-
    现在轮到激活值（activations）了，它是按 token 计费的（第 05 课）。不过先问一句：这些 token 都需要吗？其中一半以上是填充。
- en: |-
    That cost nothing, and it makes the step faster too. The activations are still the largest component, so now we use
    a fix that costs time: checkpointing (lesson 07).
  zh: |-
    这一步没有任何代价，还让训练变快了。激活值仍是最大的部分，所以现在用一个要花时间的办法：梯度检查点（gradient checkpointing；第 07 课）。
- en: |-
    Almost there. The peak has moved to the logits, which checkpointing does not change. Fewer samples at once will
    reduce them, and accumulation keeps the effective batch at 16.
  zh: |-
    快成了。峰值（peak）转移到了 logits，而梯度检查点改变不了它。一次少送几条样本就能减小它，再用梯度累积（gradient accumulation）把等效 batch 保持在 16。
- en: |-
    Only the first fix changed what is trained. The other three give the same gradients.
  zh: |-
    只有第一处改动改变了训练的内容，另外三处得到的梯度都不变。
- en: |-
    ### Why the order matters
  zh: |-
    ### 为什么顺序很重要
- en: |-
    (Now that only four samples go through at once, do we still need checkpointing? Predict it, then try
    `sweep([final.setup.replace(checkpointing=False)])[0]`.)
  zh: |-
    （现在一次只过四条样本了，还需要梯度检查点吗？先预测，再试试 `sweep([final.setup.replace(checkpointing=False)])[0]`。）
- en: |-
    What a fix saves depends on the fixes before it. Here are three common ones from the forums. We try each on the
    script as we found it, and on the last run that was over the budget.
  zh: |-
    一个办法能省多少，取决于在它之前用了哪些办法。下面是论坛上常见的三个。我们把每个办法分别用在原始脚本上，以及最后一个超预算的配置上。
- en: |-
    Someone who saw 8-bit AdamW work in the first run will recommend it to someone with the second, where it does almost
    nothing. Both tell the truth about their own run.
  zh: |-
    有人见过 8 位 AdamW 在前一种情况下奏效，就会把它推荐给处在后一种情况的人，而它在那里几乎没用。就各自的训练而言，两个人说的都是实话。
- en: |-
    On a GPU, 16-bit weights would be the first fix of all (lesson 01). We left them in fp32 because many CPUs do 16-bit
    arithmetic very slowly.
  zh: |-
    在 GPU 上，最先该做的是改用 16 位权重（第 01 课）。我们保留 fp32，是因为很多 CPU 做 16 位运算非常慢。
- en: |-
    ## ★ Run it
  zh: |-
    ## ★ 跑起来
- en: |-
    A run that fits is no use unless it learns. First the score before training. We let the model write, and count an
    answer only if it is right to the last character. That score is called **exact match**.
  zh: |-
    光放得下没用，还得学得会。先看训练前的得分。我们让模型作答，只有一字不差才算对。这种得分叫**完全匹配**（exact match）。
- en: |-
    Of course: nobody has told it what we want. Now the last setup, in transformers' own `Trainer`. Each fix is a line
    or two.
  zh: |-
    这也难怪：还没人告诉它我们想要什么。现在用 transformers 自带的 `Trainer` 跑最后那个配置。每处改动都只是一两行。
- en: |-
    We add one callback of our own, `Watch`. It changes nothing, and reports what really took effect in the first steps.
    This cell takes about a minute on a CPU.
  zh: |-
    我们加了一个自己的回调（callback）`Watch`。它什么都不改，只报告最初几步里实际生效的是什么。这个单元格在 CPU 上大约要一分钟。
- en: |-
    Every batch has the same shape, so the peak that `Watch` measured is every step's. Did it keep to the budget, and
    did the model learn? The exact score can differ by a few samples between machines.
  zh: |-
    每个 batch 的形状都一样，所以 `Watch` 测到的峰值就是每一步的峰值。预算守住了吗？模型学会了吗？在不同机器上，具体得分可能差几条样本。
- en: |-
    Twelve updates were enough, because the model knew English already and had only to learn our format. A real task
    takes more steps, but no more memory unless its samples are longer.
  zh: |-
    十二次更新就够了，因为模型本来就懂英语，只需要学我们的格式。真实的任务需要更多步，但只要样本不变长，就不需要更多显存（GPU memory）。
- en: |-
    ### Keep it
  zh: |-
    ### 保存成果
- en: |-
    All that was learnt is in the adapter, so that is all that we saved. To use it, load the original model and put the
    adapter on top. **Merging** then adds the adapter's product into the weights, which leaves a plain model that needs
    no peft and is no slower than before.
  zh: |-
    学到的东西全在适配器（adapter）里，所以我们只保存了它。使用时，先加载原来的模型，再把适配器装上去。**合并**（merge）则把适配器的乘积加进权重，得到一个普通的模型，它不需要 peft，也不比原来慢。
- en: |-
    ## The doctor
  zh: |-
    ## 诊断工具
- en: |-
    So far we had a `Setup` and could measure it. On a forum you get a few sentences, a launch command or an error.
    `doctor` reads those, works out the `Setup`, and says what it had to assume. Here is the first case, "7B will not
    fit in 40 GB".
  zh: |-
    此前我们手里都有 `Setup`，可以直接测量。而在论坛上，你得到的只是几句话、一条启动命令或者一段报错。`doctor` 会读这些内容，推出 `Setup`，并说明它不得不做了哪些假设。先看第一个案例“40 GB 放不下 7B”。
- en: |-
    That is lesson 05's reasoning. The run *as described* fits easily, so the description must be wrong, and the doctor
    looks for the settings that would explain the failure. It cannot see the script, so its first fix is a question.
  zh: |-
    这正是第 05 课的推理。*照描述来看*，这次训练轻松放得下，所以描述一定有误，于是诊断工具去找能解释这次失败的设置。它看不到脚本，所以它的第一条建议是一个问题。
- en: |-
    `doctor` reads the other four cases too. The first "Extra" below shows that.
  zh: |-
    `doctor` 也能读另外四个案例，见下面的第一节“选读”。
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    Paste your launch command, your config or your error, or all three together. Nothing that you paste is run, and it
    stays in this notebook's kernel.
  zh: |-
    贴上你的启动命令、配置或报错，三样一起贴也行。贴进去的内容不会被执行，也不会离开这个 notebook 的内核。
- en: |-
    You have
  zh: |-
    你手里有
- en: |-
    Use
  zh: |-
    使用
- en: |-
    It tells you
  zh: |-
    它会告诉你
- en: |-
    A command, a config or a log
  zh: |-
    命令、配置或日志
- en: |-
    The cause, and fixes in your trainer's own flags
  zh: |-
    原因，以及用你的训练框架自己的参数写出的解决办法
- en: |-
    A data file
  zh: |-
    数据文件
- en: |-
    The longest samples, and what each cutoff loses and costs
  zh: |-
    最长的样本，以及每种截断长度会丢掉多少、要花多少
- en: |-
    Both
  zh: |-
    两样都有
- en: |-
    The same diagnosis, for the samples that you really have
  zh: |-
    同样的诊断，但依据的是你实际的样本
- en: |-
    A script with `Trainer` or TRL's `SFTTrainer`
  zh: |-
    使用 `Trainer` 或 TRL 的 `SFTTrainer` 的脚本
- en: |-
    What took effect, and the measured peak and speed
  zh: |-
    实际生效的设置，以及实测的峰值和速度
- en: |-
    ## ★ Key points
  zh: |-
    ## ★ 要点
- en: |-
    1. **Measure, reduce the largest component, and measure again.** The peak moves, so the next fix is a different one.
    2. Once you have chosen what to train, take the fixes that leave the **gradients as they were**: less padding,
       checkpointing, a chunked loss, accumulation.
    3. Check **what took effect**, and grade the model on **held-out** samples. A run that ends proves neither.
  zh: |-
    1. **测量，减小最大的部分，再测量**。峰值会转移，所以下一个办法总是不一样。
    2. 定好训练什么之后，优先用那些**不改变梯度**的办法：减少填充、梯度检查点、分块损失（chunked loss）、梯度累积。
    3. 检查**实际生效的设置**，并在**留出集**上给模型打分。训练能跑完，这两点都证明不了。
- en: |-
    ## Extra: the other four cases
  zh: |-
    ## 选读：另外四个案例
- en: |-
    Before you run the next cell, say in one sentence what you would tell each of them.
  zh: |-
    运行下一个单元格之前，先想想：你会各用哪一句话来回答他们？
- en: |-
    Case
  zh: |-
    案例
- en: |-
    The complaint
  zh: |-
    主诉
- en: |-
    Lessons
  zh: |-
    相关课程
- en: |-
    [**Ten hours per epoch**](../docs/cases/ten-hours-per-epoch.md)
  zh: |-
    [**一个 epoch 十小时**](../docs/cases/ten-hours-per-epoch.md)
- en: |-
    Llama-3-8B on an RTX 3090. Would QLoRA be faster?
  zh: |-
    RTX 3090 上的 Llama-3-8B。QLoRA 会更快吗？
- en: |-
    [**Three seconds per step**](../docs/cases/three-seconds-per-step.md)
  zh: |-
    [**一步三秒**](../docs/cases/three-seconds-per-step.md)
- en: |-
    Qwen2.5-7B on an A6000. Would checkpointing be faster?
  zh: |-
    A6000 上的 Qwen2.5-7B。开梯度检查点会更快吗？
- en: |-
    [**32B on one card**](../docs/cases/32b-on-one-card.md)
  zh: |-
    [**单卡跑 32B**](../docs/cases/32b-on-one-card.md)
- en: |-
    A recipe for one A100-80GB, with ZeRO-3, offload and "QLoRA"
  zh: |-
    给单张 A100-80GB 的方案，用了 ZeRO-3、卸载（offload）和“QLoRA”
- en: |-
    [**Out of memory at 50%**](../docs/cases/out-of-memory-at-50-percent.md)
  zh: |-
    [**跑到 50% 时 OOM**](../docs/cases/out-of-memory-at-50-percent.md)
- en: |-
    Llama-3-8B on two V100s, with a cutoff of 100,000
  zh: |-
    两张 V100 上的 Llama-3-8B，截断长度（cutoff）为 100,000
- en: |-
    The first two runs fit. Their authors expect speed from a setting that only saves memory.
  zh: |-
    前两次训练都放得下。它们的作者指望一项只省显存的设置带来速度。
- en: |-
    "32B on one card" would fit too, but its command has mistakes that stop it from starting.
  zh: |-
    “单卡跑 32B”也放得下，但它的命令有错，根本启动不了。
- en: |-
    Only the last run has too little memory, because its cutoff lets a very long sample through.
  zh: |-
    只有最后一次训练显存不够，因为它的截断长度放进了一条非常长的样本。
- en: |-
    Run `doctor(posts[3])` for a whole report.
  zh: |-
    运行 `doctor(posts[3])` 可以看到完整的报告。
- en: |-
    ## Extra: 7B for real, on a GPU
  zh: |-
    ## 选读：在 GPU 上真正跑一次 7B
- en: |-
    The same job at full size, as QLoRA (lesson 04). First the prediction, for your card or else for Colab's free T4. To
    use your own data, give the path of a JSON, JSON Lines, CSV or Parquet file, such as one whose samples have
    `instruction` and `output`.
  zh: |-
    同样的任务，换成全尺寸模型，用 QLoRA（第 04 课）。先做预测：针对你的卡，没有的话就针对 Colab 免费的 T4。想用自己的数据，就给出 JSON、JSON Lines、CSV 或 Parquet 文件的路径，比如样本带有 `instruction` 和 `output` 的那种。
- en: |-
    The next cell does nothing until you set `RUN_IT = True`. It needs an NVIDIA card, bitsandbytes and a 15 GB
    download. **It has never been run on a real GPU or with the 7B model:** its code has only been tried on a simulated
    GPU, with the small one. `Watch` will put the measured peak beside the prediction for the samples that it really
    meets.
  zh: |-
    在你设置 `RUN_IT = True` 之前，下一个单元格什么都不做。它需要 NVIDIA 显卡、bitsandbytes，还要下载 15 GB。**它从未在真实的 GPU 上、也从未用 7B 模型运行过**：这段代码只在模拟的 GPU 上用小模型试过。`Watch` 会按它实际遇到的样本给出预测，并把实测的峰值列在旁边。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>After LoRA, the largest component beside the weights is the activations. Name two fixes that keep the gradients the same.</summary>
  zh: |-
    <details><summary>用了 LoRA 之后，除权重外最大的部分是激活值。说出两个不改变梯度的办法。</summary>
- en: |-
    Any two of these: less padding, checkpointing, or a smaller batch with accumulation.
  zh: |-
    以下任选两个：减少填充、梯度检查点、调小 batch 并配合梯度累积。
- en: |-
    <details><summary>Why do we grade the model on held-out samples?</summary>
  zh: |-
    <details><summary>为什么要在留出集上给模型打分？</summary>
- en: |-
    A model can repeat its training data without learning the task. Held-out samples show whether it works on new input.
  zh: |-
    模型可能只是背下了训练数据，并没有学会任务。留出的样本能说明它面对新输入时行不行。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [Transformers: Trainer](https://huggingface.co/docs/transformers/trainer). The ready-made training loop, and how
      TrainingArguments controls it.
    - [Transformers: Efficient training on one
      GPU](https://huggingface.co/docs/transformers/v4.56.1/perf_train_gpu_one). A table of which settings save memory
      and which save time.
    - [PEFT: Checkpoint format](https://huggingface.co/docs/peft/developer_guides/checkpoint). What a saved adapter
      contains, and how to merge it into the model.
  zh: |-
    - [Transformers: Trainer](https://huggingface.co/docs/transformers/trainer)。现成的训练循环，以及如何用 TrainingArguments 控制它。
    - [Transformers: Efficient training on one GPU](https://huggingface.co/docs/transformers/v4.56.1/perf_train_gpu_one)。一张表，列出哪些设置省显存，哪些省时间。
    - [PEFT: Checkpoint format](https://huggingface.co/docs/peft/developer_guides/checkpoint)。保存下来的适配器里有什么，以及如何把它合并进模型。
- en: |-
    **Lab:** [fit a fine-tune under a budget, and show that it still learns](../labs/12_the_clinic_lab.ipynb)
  zh: |-
    **实验**：[把微调压进预算，并证明它仍然学得会](../labs/12_the_clinic_lab.ipynb)
- en: |-
    **Next:** this is the end of part one. Part two is about newer kinds of job, and starts with
    [13 · How do people train on 100,000 tokens?](13_long_context.ipynb)
  zh: |-
    **下一课**：第一部分到此结束。第二部分讲几类较新的任务，第一课是 [13 · 别人是怎么训练 100,000 个 token 的？](13_long_context.ipynb)
- en: |-
    For your own next run, use [the planner](planner.ipynb). [The advice page](../docs/advice.md) has every verdict of
    the course.
  zh: |-
    用[规划器](planner.ipynb)规划你自己的下一次训练。[建议页](../docs/advice.md)汇总了课程里的所有结论。
