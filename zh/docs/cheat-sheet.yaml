format: 1
passages:
- en: |-
    # Cheat sheet
  zh: |-
    # 速查表
- en: |-
    **peak ≈ fixed + tokens × (activations + logits) + scores**, where tokens = batch size × the batch's longest sequence.
  zh: |-
    **峰值 ≈ 固定开销 + token 数 × (激活值 + logits) + 注意力分数**（attention scores），其中 token 数 = batch size × batch 里最长序列的长度。
- en: |-
    A model has P parameters, L layers, H heads, hidden size h, MLP size m, keys of width k and vocabulary V. A sequence has n
    tokens. Sizes are in bytes; a GiB is 2³⁰. These are the lessons' short forms, and `vramlab estimate` adds the small terms.
  zh: |-
    设模型有 P 个参数、L 层、H 个注意力头，隐藏维度（hidden size）为 h，MLP 宽度为 m，key 的宽度为 k，词表（vocabulary）大小为 V。一条序列有 n 个 token。大小以字节计，一个 GiB 是 2³⁰ 字节。这些是课上的简化形式，`vramlab estimate` 还会加上各个小项。
- en: |-
    Fixed, for each parameter
  zh: |-
    固定开销，每个参数
- en: |-
    Bytes
  zh: |-
    字节数
- en: |-
    Lesson
  zh: |-
    课
- en: |-
    Frozen: fp32, 16-bit, int8, NF4
  zh: |-
    冻结：fp32、16 位、int8、NF4
- en: |-
    4, 2, 1, about 0.52 (the embedding and head are never quantized)
  zh: |-
    4、2、1、约 0.52（嵌入层和输出头从不量化）
- en: |-
    Trained in fp32 or mixed precision, with AdamW
  zh: |-
    以 fp32 或混合精度（mixed precision）训练，用 AdamW
- en: |-
    16 = weight 4 + gradient 4 + moments 8; 4 more if not fused
  zh: |-
    16 = 权重 4 + 梯度 4 + 矩 8；不用融合版再加 4
- en: |-
    The same with 8-bit AdamW; Adafactor or SGD
  zh: |-
    同上，改用 8 位 AdamW；改用 Adafactor 或 SGD
- en: |-
    Trained purely in bf16, with AdamW
  zh: |-
    纯 bf16 训练，用 AdamW
- en: |-
    8, and small updates are lost
  zh: |-
    8，小的更新会丢失
- en: |-
    Mixed precision on each of g GPUs: DDP; ZeRO-1; ZeRO-2; ZeRO-3, FSDP or tensor parallelism
  zh: |-
    混合精度，g 张 GPU 中的每一张：DDP；ZeRO-1；ZeRO-2；ZeRO-3、FSDP 或张量并行（tensor parallelism）
- en: |-
    16; 4 + 12/g; 2 + 14/g; 16/g. Buffers come on top
  zh: |-
    16；4 + 12/g；2 + 14/g；16/g。缓冲区另算
- en: |-
    In host RAM, with the optimizer offloaded; with the weights too
  zh: |-
    卸载优化器时占用的主机内存；连权重也卸载时
- en: |-
    LoRA of rank r trains r × (inputs + outputs) parameters for each matrix that it targets (lesson [03]). In a mixture of experts, P is the stored
    parameters for memory, and the active ones for FLOPs. Experts are not quantized (lesson [14]).
  zh: |-
    秩为 r 的 LoRA，对每个目标矩阵训练 r × (输入数 + 输出数) 个参数（第 [03] 课）。对混合专家模型，算显存（GPU memory）时 P 取总参数，算 FLOPs 时取激活参数（active parameters）。专家不会被量化（quantization；第 [14] 课）。
- en: |-
    For each token
  zh: |-
    每个 token
- en: |-
    Activations in fp32
  zh: |-
    激活值，fp32
- en: |-
    Activations in 16 bits with autocast
  zh: |-
    激活值（activations），16 位加 autocast
- en: |-
    Activations with checkpointing
  zh: |-
    激活值，开启梯度检查点
- en: |-
    L × h × the weights' 2 or 4, and one layer's worth at a time
  zh: |-
    L × h × 权重的字节宽度 2 或 4，再加同一时刻一层的量
- en: |-
    With offloaded layer inputs
  zh: |-
    再卸载各层输入
- en: |-
    One layer's worth on the card, and L × h × 2 or 4 in host RAM
  zh: |-
    卡上只有一层的量，主机内存里是 L × h × 2 或 4
- en: |-
    Logits
  zh: |-
    logits
- en: |-
    12V in any dtype; with a chunked or fused loss, only for one chunk
  zh: |-
    任何 dtype 下都是 12V；用分块损失（chunked loss）或融合损失时，只算一块的
- en: |-
    Scores, with eager attention or the math kernel
  zh: |-
    注意力分数，用 eager 注意力或 math kernel 时
- en: |-
    L × H × n × 4 (6 for eager in 16 bits); one layer at a time with checkpointing; none with a fused kernel
  zh: |-
    L × H × n × 4（16 位的 eager 是 6）；开梯度检查点（gradient checkpointing）时同一时刻只有一层；用融合 kernel 则没有
- en: |-
    Objective
  zh: |-
    训练目标
- en: |-
    Adds to SFT
  zh: |-
    比 SFT 多出
- en: |-
    DPO
  zh: |-
    DPO
- en: |-
    The tokens twice. Without LoRA, the weights twice
  zh: |-
    token 翻倍。不用 LoRA 时，权重也翻倍
- en: |-
    GRPO
  zh: |-
    GRPO
- en: |-
    While it generates, a KV cache of 4Lk for each token of batch size × accumulation sequences
  zh: |-
    生成期间的 KV cache：共 batch size × 累积步数条序列，每个 token 占 4Lk
- en: |-
    Time
  zh: |-
    时间
- en: |-
    FLOPs per token
  zh: |-
    每个 token 的 FLOPs
- en: |-
    4P for LoRA, 6P in full; up to 2P more with checkpointing
  zh: |-
    LoRA 是 4P，全量微调（full fine-tuning）是 6P；开梯度检查点最多再加 2P
- en: |-
    Lower bound
  zh: |-
    耗时下限
- en: |-
    FLOPs ÷ the card's peak rate. A healthy run takes about twice that, and four times on a T4
  zh: |-
    FLOPs ÷ 显卡的峰值算力。正常的训练约为它的两倍，在 T4 上是四倍
- en: |-
    MFU
  zh: |-
    MFU
- en: |-
    FLOPs without recomputation ÷ (seconds × the card's peak rate)
  zh: |-
    不含重算的 FLOPs ÷ (秒数 × 显卡的峰值算力)
- en: |-
    Samples in an update
  zh: |-
    一次更新的样本数
- en: |-
    batch size × accumulation × GPUs
  zh: |-
    batch size × 累积步数 × GPU 数
- en: |-
    For LoRA with a 16-bit model, autocast (`bf16=True`), a fused attention kernel and no checkpointing:
  zh: |-
    对于 16 位模型上的 LoRA，开启 autocast（`bf16=True`），使用融合的注意力 kernel，不开梯度检查点：
- en: |-
    ## Out of memory? Reduce the largest component
  zh: |-
    ## 显存不够？先减最大的那部分
- en: |-
    Component
  zh: |-
    组成部分
- en: |-
    Fix that keeps the result
  zh: |-
    不改变结果的办法
- en: |-
    Fix that changes it
  zh: |-
    会改变结果的办法
- en: |-
    Weights
  zh: |-
    权重
- en: |-
    ZeRO-3 or FSDP over several GPUs; offload, slowly
  zh: |-
    多卡 ZeRO-3 或 FSDP；卸载（offload），但会很慢
- en: |-
    Load in 16 bits; QLoRA
  zh: |-
    以 16 位加载；QLoRA
- en: |-
    Gradients, optimizer
  zh: |-
    梯度、优化器
- en: |-
    Fused AdamW; ZeRO; offload
  zh: |-
    融合版 AdamW；ZeRO；卸载
- en: |-
    LoRA; 8-bit AdamW
  zh: |-
    LoRA；8 位 AdamW
- en: |-
    Activations
  zh: |-
    激活值
- en: |-
    Checkpointing, then offloading its inputs; fused kernels; a smaller batch with accumulation; tensor parallelism
  zh: |-
    梯度检查点，再卸载它保留的输入；融合 kernel；调小 batch 并配合梯度累积（gradient accumulation）；张量并行
- en: |-
    A lower cutoff
  zh: |-
    调低截断长度
- en: |-
    Scores
  zh: |-
    注意力分数
- en: |-
    SDPA with a fused kernel
  zh: |-
    SDPA 加融合 kernel
- en: |-
    A chunked loss; a smaller batch with accumulation
  zh: |-
    分块损失；调小 batch 并配合梯度累积
- en: |-
    KV cache, under GRPO
  zh: |-
    GRPO 的 KV cache
- en: |-
    A lower `steps_per_generation`
  zh: |-
    调低 `steps_per_generation`
- en: |-
    Shorter or fewer completions
  zh: |-
    缩短或减少生成结果
- en: |-
    Holes ("reserved but unallocated")
  zh: |-
    空洞（hole；即“reserved but unallocated”）
- en: |-
    If it dies halfway, look at the longest sample and at the evaluation's batch size (lesson [10]). "Tried to allocate" is the
    size of one tensor, and often only the last request, not the cause (lesson [11]).
  zh: |-
    如果跑到一半挂了，就查最长的样本和评估的 batch size（第 [10] 课）。“Tried to allocate”是一个张量的大小，往往只是最后一次申请，而不是原因（第 [11] 课）。
