format: 1
passages:
- en: |-
    # 14 · Is a 30B mixture of experts a 3B model?
  zh: |-
    # 14 · 30B 的混合专家模型算 3B 模型吗？
- en: |-
    *About 25 minutes. It builds on lessons 00, 03 and 04.*
  zh: |-
    *约 25 分钟。需要先学第 00、03 和 04 课。*
- en: |-
    In [**32B on one card**](../docs/cases/32b-on-one-card.md), LoRA on a 32B model fills most of an 80 GB card. A newer
    model of about that size is called Qwen3-30B-A3B, where "A3B" says that only 3 billion parameters are *active*. So
    people expect it to train like a 3B model, or at least to fit a 24 GB card with QLoRA.
  zh: |-
    在[**单卡跑 32B**](../docs/cases/32b-on-one-card.md)里，32B 模型的 LoRA 占了 80 GB 显存（GPU memory）的大半。有个大小差不多的新模型叫 Qwen3-30B-A3B，其中“A3B”表示只有 30 亿参数是*激活*的。于是大家以为它训练起来像个 3B 模型，至少用 QLoRA 能放进 24 GB 的卡。
- en: |-
    ## Guess
  zh: |-
    ## 猜一猜
- en: |-
    A **mixture of experts** (MoE) has many small MLPs in each layer, the **experts**, where a **dense** model has one
    large MLP. A small matrix, the **router**, picks a few experts for each token.
  zh: |-
    **稠密模型**（dense model）每层只有一个大 MLP，**混合专家模型**（mixture of experts，MoE）则每层有许多个小 MLP，称为**专家**（experts）。一个叫**路由器**（router）的小矩阵，为每个 token 挑选少数几个专家。
- en: |-
    We will compare two scale models. `scale-moe` is Qwen3-30B-A3B at an eighth of the width: it has 128 experts, and
    picks 8. `scale-dense` is its twin, with one MLP as large as those 8 together. So a token needs the same arithmetic
    in both.
  zh: |-
    我们来比较两个缩比模型（scale model）。`scale-moe` 是宽度缩到八分之一的 Qwen3-30B-A3B：有 128 个专家，每次选 8 个。`scale-dense` 是它的稠密孪生版，只有一个 MLP，大小等于那 8 个之和。所以一个 token 在两者中的计算量相同。
- en: |-
    ## Measure
  zh: |-
    ## 测一测
- en: |-
    ### Stored and active
  zh: |-
    ### 总参数与激活参数
- en: |-
    The parameters that one token goes through are the **active** ones. All the others are **stored** as well, because
    the next token may pick them.
  zh: |-
    一个 token 会经过的那些参数，是**激活参数**（active parameters）。其余的参数也都得**存着**（stored），因为下一个 token 可能会选中它们。
- en: |-
    Neither scale model has been trained, so we build them from their configs, with random weights. That is enough for
    bytes and FLOPs. The adapters go on attention only, for now.
  zh: |-
    两个缩比模型都没训练过，所以我们根据配置直接构建，权重随机。要数字节和 FLOPs，这就够了。适配器（adapter）暂时只加在注意力上。
- en: |-
    **FLOPs follow the active parameters. Memory follows the stored ones.** With 8 of 8 experts nothing is idle, and
    the peak is still above the twin's. That is because each token is copied once for each of its experts.
  zh: |-
    **FLOPs 看激活参数，显存看总参数**。从 8 个专家里选 8 个时，没有谁闲着，峰值（peak）却仍高于稠密孪生版。这是因为每个 token 都要为它的每个专家复制一份。
- en: |-
    There are always tokens × 8 copies, whichever experts the router picks. So the memory does not depend on your data.
    The "Extra" below tests that.
  zh: |-
    不管路由器选了哪些专家，副本总是 token 数 × 8 份。所以显存与你的数据无关。下面的“选读”检验了这一点。
- en: |-
    ### Adapters on experts, and 4 bits
  zh: |-
    ### 给专家加适配器，以及 4 位量化
- en: |-
    transformers 5 stores all of a layer's experts in two large 3-D tensors. They are not `Linear` layers, and two
    libraries treat them differently because of that. Here is what happens to the usual recipes.
  zh: |-
    transformers 5 把一层的所有专家存在两个很大的 3 维张量里。它们不是 `Linear` 层，有两个库因此对它们区别对待。看看常见的方案会怎样。
- en: |-
    All the experts run in one **grouped product**, and peft cannot put an adapter *beside* that. So it makes a new tensor, the weights plus B × A, and runs
    the product on that. The backward pass needs this tensor, so **each layer holds a second copy of its experts**. That
    is the grey part. Checkpointing limits it to one layer at a time.
  zh: |-
    所有专家都在一次**分组矩阵乘法**（grouped product）里运行，而 peft 没法把适配器放在它的*旁边*。于是它新建一个张量，等于权重加上 B × A，再拿它去做乘法。反向传播（backward pass）需要这个张量，所以**每一层都多存了一份自己的专家**，这就是灰色部分。开了梯度检查点（gradient checkpointing），同一时刻就只有一层的。
- en: |-
    Now QLoRA. We load both models in 4 bits, and look only at the weights.
  zh: |-
    再看 QLoRA。我们以 4 位加载两个模型，只看权重。
- en: |-
    bitsandbytes quantizes `Linear` layers and nothing else. **The experts stay as they were**, with no warning, and they
    are nearly all of the model.
  zh: |-
    bitsandbytes 只量化（quantization）`Linear` 层，别的一概不管。**专家原封未动**，没有任何警告，而它们几乎就是整个模型。
- en: |-
    ## Explain
  zh: |-
    ## 讲原理
- en: |-
    Lesson 00's formula needs three changes:
  zh: |-
    第 00 课的公式要改三处：
- en: |-
    1. The weights are the *stored* parameters.
    2. Each token is copied for each of its $k$ experts. A copy saves three tensors of the expert's width, as in any MLP,
       and two of the hidden width: its result, before and after sorting.
    3. With adapters on the experts, a copy also saves its two inputs, and each layer saves its experts' weights again.
  zh: |-
    1. 权重按*总*参数算。
    2. 每个 token 要为它的 $k$ 个专家各复制一份。每个副本保存三个专家宽度的张量，这和任何 MLP 一样；还保存两个隐藏维度（hidden size）宽的张量：排序之前和之后的结果。
    3. 给专家加了适配器时，每个副本还要保存它的两个输入，每一层还要把专家的权重再存一份。
- en: |-
    <details><summary>Note: on a T4 or V100</summary>
  zh: |-
    <details><summary>注：在 T4 或 V100 上</summary>
- en: |-
    These cards have no grouped product, so transformers runs a **fallback**. It works out a gradient for all the
    experts' weights, even when they are frozen, and saves the two inputs for that. The gradient is larger than the
    logits, so it sets the peak.
  zh: |-
    这些卡没有分组矩阵乘法，所以 transformers 会运行一个**后备实现**（fallback）。即使专家的权重是冻结的，它也会为全部专家的权重算出梯度，并为此保存那两个输入。这个梯度比 logits 还大，所以峰值由它决定。
- en: |-
    <details><summary>Note: where the formula is a little off</summary>
  zh: |-
    <details><summary>注：公式略有偏差的地方</summary>
- en: |-
    The formula is a little low with adapters on the experts. The backward pass also makes a gradient for one whole
    copied tensor, from which it gets those of A and B.
  zh: |-
    给专家加适配器时，公式略微偏低。因为反向传播还要为一整个复制出来的张量生成梯度，再由它得到 A 和 B 的梯度。
- en: |-
    With transformers 5.21, which Colab has, these steps take about 6 MiB less. That version saves the experts'
    results once, and the formula follows the newer ones, which save them twice.
  zh: |-
    如果用的是 Colab 自带的 transformers 5.21，这些步骤会少占 6 MiB 左右。那个版本只把专家的结果保存一份；公式依据的是较新的版本，它们保存两份。
- en: |-
    ## Scale up
  zh: |-
    ## 放大到真实规模
- en: |-
    Here is the real Qwen3-30B-A3B beside a dense 3B model, on an 80 GB card.
  zh: |-
    下面是真正的 Qwen3-30B-A3B 和一个稠密的 3B 模型，都在 80 GB 的卡上。
- en: |-
    What does help is sharding, because it divides the stored weights. Start from "30B-A3B", choose the RTX 4090 and FSDP,
    and add GPUs. How many does it need?
  zh: |-
    真正管用的是分片（sharding），因为它分摊的是存着的全部权重。从“30B-A3B”开始，选 RTX 4090 和 FSDP，再增加 GPU。需要几张？
- en: |-
    <details><summary><b>Answer</b></summary>
  zh: |-
    <details><summary><b>答案</b></summary>
- en: |-
    Qwen3-30B-A3B needs 4 of them, with 18.7 GiB on each.
  zh: |-
    Qwen3-30B-A3B 需要 4 张，每张占 18.7 GiB。
- en: |-
    ## Check the advice
  zh: |-
    ## 检验论坛建议
- en: |-
    ## In your own run
  zh: |-
    ## 用到你自己的训练里
- en: |-
    transformers and peft, also under TRL
  zh: |-
    transformers 和 peft，TRL 下也一样
- en: |-
    LLaMA-Factory
  zh: |-
    LLaMA-Factory
- en: |-
    Adapters on attention only
  zh: |-
    只给注意力加适配器
- en: |-
    Sharded weights
  zh: |-
    权重分片
- en: |-
    FSDP or ZeRO-3, as in lesson 08
  zh: |-
    FSDP 或 ZeRO-3，同第 08 课
- en: |-
    the same
  zh: |-
    同左
- en: |-
    These lines show what you got:
  zh: |-
    用这几行查看实际得到了什么：
- en: |-
    Two more things to know:
  zh: |-
    还有两点要知道：
- en: |-
    - Leave out `prepare_model_for_kbit_training`. It casts all that is not quantized to fp32, so it doubles the experts.
    - peft refuses `lora_dropout` above 0 when the experts have adapters.
  zh: |-
    - 不要用 `prepare_model_for_kbit_training`。它把所有没量化的东西转成 fp32，专家因此会大一倍。
    - 专家带有适配器时，peft 不接受大于 0 的 `lora_dropout`。
- en: |-
    ## Key points
  zh: |-
    ## 要点
- en: |-
    1. In a mixture of experts, **FLOPs follow the active parameters, and memory follows the stored ones**.
    2. The experts are not `Linear` layers, so **4-bit loading skips them**. To fit a small card, shard the weights.
    3. Adapters on the experts make peft **copy their weights**. Adapt attention only.
  zh: |-
    1. 在混合专家模型里，**FLOPs 看激活参数，显存看总参数**。
    2. 专家不是 `Linear` 层，所以 **4 位加载会跳过它们**。想放进小显卡，就对权重分片。
    3. 给专家加适配器会让 peft **复制它们的权重**。请只给注意力加适配器。
- en: |-
    ## Extra: does the routing matter?
  zh: |-
    ## 选读：路由结果有影响吗？
- en: |-
    Which experts a token picks depends on the data. Could a bad batch, in which all tokens pick the same experts, need
    more memory? To find out, we set the router's weights to zero. Then all scores are equal, and every token picks the
    same 8 experts. That is as uneven as routing can be.
  zh: |-
    token 选哪些专家取决于数据。会不会有某个糟糕的 batch，所有 token 都选了同样的专家，因而需要更多显存？为了弄清楚，我们把路由器的权重设为零。这样所有分数都相等，每个 token 都选同样的 8 个专家。路由再不均匀也不过如此。
- en: |-
    We try it with both ways in which transformers runs the experts:
  zh: |-
    transformers 有两种运行专家的方式，我们都试一试：
- en: |-
    - `"eager"` is a **loop** in Python. It runs one expert after the other, each on its own tokens.
    - `"grouped_mm"`, the default, sorts the copies by expert. Then one **grouped product** does all the experts' work.
      A T4 or V100 has no such product, so there transformers runs a **fallback**: another loop.
  zh: |-
    - `"eager"` 是 Python 里的**循环**。它逐个运行专家，每个专家处理自己的 token。
    - `"grouped_mm"` 是默认方式，它把 token 的副本按专家排序，然后用一次**分组矩阵乘法**（grouped product）完成所有专家的计算。T4 和 V100 没有这种运算，所以 transformers 在这些卡上改用**后备实现**（fallback）：另一个循环。
- en: |-
    In each pair, uneven routing leaves the peak as it was. The saved tensors have one row for each copy of a token, and
    there are always tokens × 8 copies. So `estimate` and `dry_run` need not know your data. (That changes when the
    experts are divided between GPUs, which is called expert parallelism. Then the GPU with the popular experts gets more
    tokens.)
  zh: |-
    在每一对里，路由不均匀都不改变峰值。保存的张量里，token 的每个副本占一行，而副本总是有 token 数 × 8 个。所以 `estimate` 和 `dry_run` 不需要知道你的数据。（如果把专家分到不同的 GPU 上，也就是专家并行，情况就不同了：热门专家所在的 GPU 会分到更多 token。）
- en: |-
    The loop starts several operations for each expert that it visits. A CPU is busy with the arithmetic anyway. But a GPU
    finishes such small products at once, and then waits for Python to start the next. If an MoE trains slowly on a card
    that shows little use, look for this loop first.
  zh: |-
    循环每访问一个专家，都要启动好几个运算。CPU 反正也忙于计算，无所谓。但 GPU 转眼就能算完这么小的乘法，然后干等 Python 启动下一个。如果 MoE 训练很慢，显卡利用率又很低，先查是不是这个循环。
- en: |-
    On a T4 or V100, the fallback's pair is higher than the loop's. It works out a gradient for all the experts' weights,
    even when they are frozen.
  zh: |-
    在 T4 或 V100 上，后备实现的那一对比循环的更高。它会为所有专家的权重计算梯度，即使这些权重已经冻结。
- en: |-
    ## Test yourself
  zh: |-
    ## 自测
- en: |-
    Answer first, then click the question.
  zh: |-
    先自己回答，再点开问题。
- en: |-
    <details><summary>Mixtral-8x7B stores 47 billion parameters, of which 13 billion are active. What do its weights take in bf16?</summary>
  zh: |-
    <details><summary>Mixtral-8x7B 共有 470 亿参数，其中激活参数 130 亿。它的权重在 bf16 下占多少显存？</summary>
- en: |-
    47 billion × 2 bytes = 94 GB, which is more than one 80 GB card has. The active count does not matter here.
  zh: |-
    470 亿 × 2 字节 = 94 GB，一张 80 GB 的卡放不下。激活参数有多少，在这里无关紧要。
- en: |-
    <details><summary>You double the number of experts, and still pick 8. What happens to the weights, the activations and the FLOPs?</summary>
  zh: |-
    <details><summary>把专家数量翻倍，每次仍选 8 个。权重、激活值和 FLOPs 各会怎样？</summary>
- en: |-
    The weights nearly double. The activations and the FLOPs stay almost the same: only the router grows.
  zh: |-
    权重几乎翻倍。激活值（activations）和 FLOPs 几乎不变：变大的只有路由器。
- en: |-
    <details><summary>You load an MoE with load_in_4bit=True, and nvidia-smi shows almost as much as in 16 bits. What do you check?</summary>
  zh: |-
    <details><summary>用 load_in_4bit=True 加载了一个 MoE，nvidia-smi 显示的占用却和 16 位时差不多。该查什么？</summary>
- en: |-
    The type of the experts' 3-D tensors. If they are still in 16 bits, only attention was quantized.
  zh: |-
    专家的 3 维张量的类型。如果它们仍是 16 位，那就只有注意力被量化了。
- en: |-
    ## Sources
  zh: |-
    ## 参考资料
- en: |-
    - [transformers: Experts backends](https://huggingface.co/docs/transformers/experts_interface). The loop, the grouped
      product, and how to choose between them.
    - [bitsandbytes, issue 1780](https://github.com/bitsandbytes-foundation/bitsandbytes/issues/1780). A public report of
      a 30B-A3B model that ran out of memory in 4 bits, and not in bf16.
    - [Unsloth, issue 2500](https://github.com/unslothai/unsloth/issues/2500). A source of the advice: in May 2025, with
      transformers 4, its authors gave 17.5 GB for this model under QLoRA.
  zh: |-
    - [transformers: Experts backends](https://huggingface.co/docs/transformers/experts_interface)。循环、分组矩阵乘法，以及如何在两者之间选择。
    - [bitsandbytes，issue 1780](https://github.com/bitsandbytes-foundation/bitsandbytes/issues/1780)。一份公开的报告：一个 30B-A3B 模型用 4 位时 OOM，用 bf16 反而不会。
    - [Unsloth，issue 2500](https://github.com/unslothai/unsloth/issues/2500)。这条建议的来源之一：2025 年五月，在 transformers 4 下，其作者给出这个模型做 QLoRA 需要 17.5 GB。
- en: |-
    **Lab:** [write a layer of experts, and predict its bytes](../labs/14_mixtures_of_experts_lab.ipynb)
  zh: |-
    **实验**：[写一个专家层，并预测它的字节数](../labs/14_mixtures_of_experts_lab.ipynb)
- en: |-
    **Next:** [15 · What do DPO and GRPO add?](15_dpo_and_grpo.ipynb)
  zh: |-
    **下一课**：[15 · DPO 和 GRPO 多出了什么？](15_dpo_and_grpo.ipynb)
