# The website's controls, and what its widgets say. Model-translated.
format: 1
passages:
- en: Model
  zh: 模型
- en: Layers kept
  zh: 保留的层数
- en: Count cuBLAS's workspace
  zh: 计入 cuBLAS 的工作区
- en: Vocabulary kept
  zh: 保留的词表
- en: Method
  zh: 微调方法
- en: Layers trained
  zh: 训练的层数
- en: LoRA rank
  zh: LoRA 秩（rank）
- en: LoRA on
  zh: LoRA 加在
- en: LoRA dropout
  zh: LoRA 的 dropout
- en: Also train
  zh: 另外训练
- en: Load as
  zh: 加载精度
- en: Autocast
  zh: 混合精度（autocast）
- en: Train as
  zh: 训练精度
- en: Quantization
  zh: 量化
- en: Double quantization
  zh: 双重量化
- en: Prepare for k-bit training
  zh: k-bit 训练准备
- en: Optimizer
  zh: 优化器
- en: Batch size
  zh: 批大小（batch size）
- en: Sequence length
  zh: 序列长度
- en: Accumulation
  zh: 梯度累积
- en: Padded batch
  zh: 批内有填充
- en: Attention
  zh: 注意力
- en: Linear attention (Qwen3.5)
  zh: 线性注意力（Qwen3.5）
- en: Checkpointing
  zh: 梯度检查点
- en: Offload layer inputs
  zh: 卸载各层输入
- en: Liger's layer kernels
  zh: Liger 的层内 kernel
- en: Loss
  zh: 损失函数
- en: Loop keeps the logits
  zh: 循环持有 logits
- en: Objective
  zh: 训练目标
- en: Prompt length
  zh: 提示词长度
- en: Completions per prompt
  zh: 每个提示词的回答数
- en: Generate with
  zh: 生成方式
- en: GPUs
  zh: GPU 数量
- en: Sharding
  zh: 分片
- en: FSDP version
  zh: FSDP 版本
- en: Offload
  zh: 卸载（offload）
- en: ZeRO's bucket
  zh: ZeRO 的 bucket
- en: ZeRO-3's prefetch
  zh: ZeRO-3 的预取
- en: GPUs per node
  zh: 每个节点的 GPU 数
- en: Network per node
  zh: 每个节点的网络
- en: Start from
  zh: 从这里开始
- en: (your own settings)
  zh: （你自己的设置）
- en: Your seconds per step
  zh: 你的每步秒数
- en: Samples in your data
  zh: 数据集的样本数
- en: Settings for
  zh: 训练框架
- en: Prices per GPU and hour
  zh: 每卡每小时的价格
- en: Setting
  zh: 设置
- en: Room
  zh: 可用空间
- en: Type a whole number from %d to 100,000,000.
  zh: 请输入 %d 到 100,000,000 之间的整数。
- en: all
  zh: 全部
- en: first {0}
  zh: 前 {0}
- en: last {0}
  zh: 最后 {0} 层
- en: freeze
  zh: 冻结（freeze）
- en: full
  zh: 全量（full）
- en: default
  zh: 默认
- en: all linear layers
  zh: 所有线性层
- en: attention
  zh: 注意力
- en: q and v
  zh: q 和 v
- en: nothing
  zh: 无
- en: head
  zh: 输出头
- en: embedding and head
  zh: 嵌入层和输出头
- en: 'on'
  zh: 开
- en: 'off'
  zh: 关
- en: none
  zh: 无
- en: none (DDP)
  zh: 无（DDP）
- en: standard
  zh: 标准（standard）
- en: chunked
  zh: 分块（chunked）
- en: plain torch
  zh: 纯 torch
- en: half
  zh: 一半
- en: vLLM, {0}% of the card
  zh: vLLM，占显存的 {0}%
- en: tensor parallelism
  zh: 张量并行
- en: optimizer and weights
  zh: 优化器和权重
- en: auto
  zh: 自动
- en: 50 million
  zh: 5,000 万
- en: 200 million
  zh: 2 亿
- en: 500 million
  zh: 5 亿
- en: empty_cache() after each step
  zh: 每步之后 empty_cache()
- en: LoRA, loaded in bf16
  zh: LoRA，以 bf16 加载
- en: LoRA, fp32 + autocast
  zh: LoRA，fp32 + 混合精度
- en: Full, fp32
  zh: 全量，fp32
- en: Full, fp32 + autocast
  zh: 全量，fp32 + 混合精度
- en: Full, all in bf16
  zh: 全量，全部用 bf16
- en: Full in fp32, AdamW
  zh: 全量 fp32，AdamW
- en: Full in fp32, 8-bit AdamW
  zh: 全量 fp32，8 位 AdamW
- en: Full in fp32, Adafactor
  zh: 全量 fp32，Adafactor
- en: Full in fp32, SGD
  zh: 全量 fp32，SGD
- en: LoRA in bf16, AdamW
  zh: bf16 的 LoRA，AdamW
- en: LoRA in bf16, SGD
  zh: bf16 的 LoRA，SGD
- en: Rank {0}, {1} tokens
  zh: 秩 {0}，{1} 个 token
- en: Rank {0} on all, {1} tokens
  zh: 秩 {0}，所有线性层，{1} 个 token
- en: 16-bit
  zh: 16 位
- en: QLoRA, prepared for k-bit
  zh: QLoRA，做了 k-bit 训练准备
- en: QLoRA, {0} tokens
  zh: QLoRA，{0} 个 token
- en: bf16, checkpointing
  zh: bf16，梯度检查点
- en: fp32, checkpointing
  zh: fp32，梯度检查点
- en: bf16, eager attention
  zh: bf16，eager 注意力
- en: '{0} × {1} tokens'
  zh: '{0} × {1} 个 token'
- en: + checkpointing
  zh: + 梯度检查点
- en: + chunked loss
  zh: + 分块损失
- en: '{0} × {1}, as in the post'
  zh: '{0} × {1}，与帖子相同'
- en: '{0} × {1}, checkpointing'
  zh: '{0} × {1}，梯度检查点'
- en: '{0} × {1}, accumulation {2}'
  zh: '{0} × {1}，梯度累积 {2}'
- en: Math kernel
  zh: math kernel（不融合）
- en: SDPA and checkpointing
  zh: SDPA 和梯度检查点
- en: + Liger's loss
  zh: + Liger 的损失函数
- en: + fused kernels
  zh: + 融合 kernel
- en: + offloaded inputs
  zh: + 卸载各层输入
- en: 30B-A3B, 4-bit loading
  zh: 30B-A3B，4 位加载
- en: 30B-A3B, all-linear
  zh: 30B-A3B，所有线性层
- en: SFT, one sequence
  zh: SFT，一条序列
- en: DPO, one pair
  zh: DPO，一对
- en: GRPO, batch {0}, accumulation {1}
  zh: GRPO，批大小 {0}，梯度累积 {1}
- en: fits
  zh: 放得下
- en: tight
  zh: 很紧张
- en: out of memory
  zh: 显存不足
- en: Peak of tensors
  zh: 张量峰值
- en: With overhead
  zh: 加上额外开销
- en: The card
  zh: 显卡容量
- en: Host RAM
  zh: 主机内存
- en: weights
  zh: 权重
- en: gradients
  zh: 梯度
- en: optimizer
  zh: 优化器
- en: activations
  zh: 激活值
- en: other
  zh: 其他
- en: other (copies, buffers)
  zh: 其他（副本、缓冲区）
- en: reference model
  zh: 参考模型
- en: KV cache
  zh: KV 缓存
- en: vLLM (unmeasured)
  zh: vLLM（未经测量）
- en: overhead
  zh: 额外开销
- en: Not possible.
  zh: 无法这样设置。
- en: 'Precision:'
  zh: 精度：
- en: Updates go to fp32 weights.
  zh: 更新写入 fp32 权重。
- en: It trains in pure bf16, which loses small updates.
  zh: 以纯 bf16 训练，小的更新会丢失。
- en: It trains in pure fp16, which loses small updates.
  zh: 以纯 fp16 训练，小的更新会丢失。
- en: 'Time:'
  zh: 耗时：
- en: '{0} to {1} s per step, about {2} tokens per second (estimated).'
  zh: 每步 {0} 到 {1} 秒，每秒约 {2} 个 token（估算）。
- en: '{0} to {1} s per step, about {2} tokens per second over all GPUs (estimated).'
  zh: 每步 {0} 到 {1} 秒，所有 GPU 合计每秒约 {2} 个 token（估算）。
- en: 'Traffic:'
  zh: 通信量：
- en: Each GPU sends {0} MiB per step (estimated).
  zh: 每张卡每步发送 {0} MiB（估算）。
- en: Each GPU sends {0} GiB per step (estimated).
  zh: 每张卡每步发送 {0} GiB（估算）。
- en: 'The same settings on common cards (estimated):'
  zh: 同样的设置放在常见显卡上（估算）：
- en: 'Fits:'
  zh: 放得下：
- en: 'Tight:'
  zh: 很紧张：
- en: 'Out of memory:'
  zh: 显存不足：
- en: 'Cannot run:'
  zh: 无法运行：
- en: 'Slow for this much work: an MFU of {0}%'
  zh: 对这样的计算量来说偏慢：MFU 为 {0}%
- en: 'A healthy speed: an MFU of {0}%'
  zh: 速度正常：MFU 为 {0}%
- en: 'Unusually fast: an MFU of {0}%'
  zh: 快得少见：MFU 为 {0}%
- en: 'Faster than the card can be: an MFU of {0}%'
  zh: 超过了这张卡的极限：MFU 为 {0}%
- en: Your sequences must be shorter than this.
  zh: 你的序列一定比这里填的短。
- en: No tuning can make this work more than {0} times as fast.
  zh: 无论怎么调，这些计算最多只能快到 {0} 倍。
- en: Time the wait for data first, then take a profile.
  zh: 先测一下等数据的时间，再做性能分析（profile）。
- en: Type the seconds that one step takes, above 0. If your log shows it/s, take 1 / that.
  zh: 请输入一步的秒数，要大于 0。如果日志显示的是 it/s，就用 1 除以它。
- en: This card's speed is not known.
  zh: 不知道这张卡的速度。
- en: lower bound {0} s, healthy {1} to {2} s
  zh: 下限 {0} 秒，正常为 {1} 到 {2} 秒
- en: 'yours: {0} s'
  zh: 你的：{0} 秒
- en: healthy runs
  zh: 正常的训练
- en: It runs
  zh: 能跑
- en: Out of memory in step {0}
  zh: 第 {0} 步显存不足
- en: allocated {0} GiB, holes {1} GiB
  zh: 已分配 {0} GiB，空洞 {1} GiB
- en: allocated {0} GiB, holes {1} GiB, failed on {2} GiB
  zh: 已分配 {0} GiB，空洞 {1} GiB，申请 {2} GiB 时失败
- en: 'room: {0} GiB'
  zh: 可用：{0} GiB
- en: hole
  zh: 空洞
- en: segment's end
  zh: 段的末尾
- en: failed request
  zh: 失败的申请
- en: 'One step: {0} s, usually {1} to {2} (estimated)'
  zh: 一步：{0} 秒，通常为 {1} 到 {2} 秒（估算）
- en: '{0} tokens per second'
  zh: 每秒 {0} 个 token
- en: 'An epoch of full-length samples: {0} hours'
  zh: 样本都是满长度时，一个 epoch：{0} 小时
- en: saves {0} GiB, +{1}% time per token
  zh: 节省 {0} GiB，每个 token 的耗时 +{1}%
- en: saves {0} GiB, about the same time per token
  zh: 节省 {0} GiB，每个 token 的耗时差不多
- en: saves {0} MiB, +{1}% time per token
  zh: 节省 {0} MiB，每个 token 的耗时 +{1}%
- en: saves {0} MiB, about the same time per token
  zh: 节省 {0} MiB，每个 token 的耗时差不多
- en: Same training result.
  zh: 训练结果不变。
- en: 'Alters the result: rounds the frozen weights to {0} bits.'
  zh: 会改变结果：冻结的权重被舍入到 {0} 位。
- en: 'Alters the result: truncates longer samples.'
  zh: 会改变结果：较长的样本被截断。
- en: 'Largest batch that fits at {0} tokens: none'
  zh: '{0} 个 token 时放得下的最大批大小：没有'
- en: 'Largest batch that fits at {0} tokens: {1}'
  zh: '{0} 个 token 时放得下的最大批大小：{1}'
- en: 'Longest sequence that fits at batch {0}: none'
  zh: 批大小为 {0} 时放得下的最长序列：没有
- en: 'Longest sequence that fits at batch {0}: {1} tokens'
  zh: 批大小为 {0} 时放得下的最长序列：{1} 个 token
- en: Hours
  zh: 小时
- en: Cost
  zh: 费用
- en: Settings to change
  zh: 要改的设置
- en: '{0} to {1}'
  zh: '{0} 到 {1}'
- en: Estimated for a healthy run on full-length samples. Shorter samples take less time.
  zh: 按正常速度、满长度的样本估算。样本更短，耗时也更少。
- en: 4-bit weights (nf4) alter the result. They are offered only where they save GPUs.
  zh: 4 位权重（nf4）会改变结果，只在能少用 GPU 时才列出。
- en: Offload is offered only where it saves GPUs. Check that the machine has the host RAM.
  zh: 卸载只在能少用 GPU 时才列出。请确认机器的主机内存够用。
- en: The usual cause.
  zh: 通常的原因。
- en: Try this first.
  zh: 先试这个。
- en: 'In transformers:'
  zh: 在 transformers 里：
- en: 'In LLaMA-Factory:'
  zh: 在 LLaMA-Factory 里：
- en: 'Then read:'
  zh: 然后读：
- en: It dies while the model loads
  zh: 加载模型时就挂了
- en: 'The weights alone are too large: 2 bytes per parameter, or 4 in fp32. bf16=True does not change how they load.'
  zh: 光是权重就太大了：每个参数 2 字节，fp32 下是 4 字节。bf16=True 不会改变加载方式。
- en: Load in 16 bits. If that is still too much, quantize to 4 bits and train LoRA adapters.
  zh: 用 16 位加载。如果还是太大，就量化到 4 位，训练 LoRA 适配器。
- en: It dies in the first step
  zh: 第一步就挂了
- en: The batch is too large. Activations and logits grow with batch size × length, and the default batch is 8.
  zh: 批太大了。激活值（activations）和 logits 随批大小 × 长度增长，而默认的批大小是 8。
- en: Use a batch size of 1 with gradient accumulation, and switch gradient checkpointing on.
  zh: 把批大小设为 1，配合梯度累积（gradient accumulation），并打开梯度检查点（gradient checkpointing）。
- en: It dies at the first update, or in the second step
  zh: 第一次更新时或第二步挂了
- en: 'The optimizer has just made its state: two more numbers for every parameter that trains.'
  zh: 优化器刚刚创建了它的状态：每个参与训练的参数再多两个数。
- en: Train LoRA adapters. Their optimizer's state is small.
  zh: 训练 LoRA 适配器，它们的优化器状态很小。
- en: It dies although the model is small
  zh: 模型很小，却还是挂了
- en: 'The logits: one number for each token and each vocabulary entry, which a small model does not shrink.'
  zh: 是 logits：每个 token 对词表的每一项都有一个数，模型小也不会让它变小。
- en: Chunk the loss, or use a smaller batch.
  zh: 分块计算损失，或者减小批大小。
- en: It trains for a while, and then dies
  zh: 训练了一阵才挂
- en: One long sample. Each batch is padded to its longest sample, so the peak differs from step to step.
  zh: 有一条很长的样本。每个批都会填充到其中最长的样本，所以每一步的峰值都不同。
- en: Run `vramlab lengths` on your data, and truncate the samples to a length that fits.
  zh: 对你的数据运行 `vramlab lengths`，再把样本截断到放得下的长度。
- en: It dies when evaluation starts
  zh: 一开始评估就挂了
- en: Evaluation has a batch size of its own, 8 by default. With compute_metrics it also keeps all the logits.
  zh: 评估有自己的批大小，默认是 8。用了 compute_metrics 时，它还会保留全部 logits。
- en: Evaluate one sample at a time.
  zh: 每次只评估一条样本。
- en: A second GPU did not help
  zh: 加了第二张卡也没用
- en: By default each card holds a whole copy of the model. More cards add speed, but each needs as much memory.
  zh: 默认每张卡都放一份完整的模型。卡多了速度更快，但每张卡需要的显存不变。
- en: Shard the model with a DeepSpeed config of stage 3, or with FSDP.
  zh: 用 stage 3 的 DeepSpeed 配置或 FSDP 把模型分片。
- en: It dies although the error shows free memory
  zh: 报错里明明还有空闲显存
- en: Another process holds part of the card, or PyTorch's own free memory is fragmented.
  zh: 别的进程占了一部分显存，或者 PyTorch 自己的空闲显存碎片化了。
- en: 'Look for other processes with nvidia-smi. If there are none, set this before Python starts: PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True'
  zh: 用 nvidia-smi 查一下有没有别的进程。如果没有，就在启动 Python 之前设置：PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True
- en: It is "Killed", with no error from Python
  zh: 只显示“Killed”，Python 没有报错
- en: The machine's own RAM ran out, not the GPU's. Offload and loading both use a lot of it.
  zh: 用完的是主机内存，不是显存。卸载和加载模型都很耗主机内存。
- en: Switch offload off if you use it. Otherwise take a machine with more RAM.
  zh: 如果用了卸载，就把它关掉。否则换一台内存更大的机器。
- en: It runs, but slowly
  zh: 能跑，但是很慢
- en: 'Often nothing is wrong: a step covers batch × accumulation sequences, and every token takes time.'
  zh: 往往并没有问题：一步要处理批大小 × 梯度累积条序列，每个 token 都要花时间。
- en: Paste your config above, with your seconds per step. The doctor says how fast your card can be.
  zh: 把你的配置和每步秒数贴到上面，诊断工具会告诉你这张卡能有多快。
- en: 'In ms-swift:'
  zh: 在 ms-swift 里：
- en: 'In axolotl:'
  zh: 在 axolotl 里：
- en: 'In Unsloth:'
  zh: 在 Unsloth 里：
- en: 'In TRL:'
  zh: 在 TRL 里：
- en: Your trainer
  zh: 你的训练框架
- en: Peak on each GPU
  zh: 每张卡的张量峰值
- en: 'Alters the result: trains adapters, not the weights.'
  zh: 会改变结果：训练的是适配器，而不是权重。
- en: saves {0} GiB, +{1}% time per token, needs {2} GiB of host RAM per GPU
  zh: 节省 {0} GiB，每个 token 的耗时 +{1}%，每张卡需要 {2} GiB 主机内存
- en: Possible causes, the likeliest first. What you gave does not settle it
  zh: 可能的原因，最可能的排在前面。你给的信息还不足以确定
- en: LoRA in bf16, checkpointing
  zh: bf16 的 LoRA，开梯度检查点
- en: ZeRO-2, optimizer offloaded
  zh: ZeRO-2，卸载优化器
- en: ZeRO-3, weights offloaded too
  zh: ZeRO-3，连权重也卸载
- en: LoRA, in bf16
  zh: LoRA，bf16
- en: The same, twice the tokens
  zh: 同上，token 数加倍
- en: Full, in fp32
  zh: 全量微调，fp32
- en: Fused attention
  zh: 融合注意力
- en: The flash-attn package
  zh: flash-attn 包
- en: Eager
  zh: eager 注意力
- en: + batch {0}, with accumulation
  zh: + batch {0}，加梯度累积
- en: lower bound
  zh: 下限
- en: 'Longest sequence that fits:'
  zh: 放得下的最长序列：
- en: '{0} tokens (estimated).'
  zh: '{0} 个 token（估算）。'
- en: None, with these settings.
  zh: 按这些设置，多短都放不下。
- en: '{0} GiB cross to the host and back per step (estimated).'
  zh: 每步有 {0} GiB 在显卡与主机之间传输（估算）。
- en: '{0} MiB cross to the host and back per step (estimated).'
  zh: 每步有 {0} MiB 在显卡与主机之间传输（估算）。
- en: The accumulation was raised. GRPO needs all the completions of a prompt in one update.
  zh: 梯度累积已调高。GRPO 要求一个提示的所有回答都在同一次更新里。
