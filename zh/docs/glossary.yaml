format: 1
passages:
- en: |-
    # Glossary
  zh: |-
    # 术语表
- en: |-
    Term
  zh: |-
    术语
- en: |-
    Meaning
  zh: |-
    含义
- en: |-
    Lesson
  zh: |-
    课
- en: |-
    Accumulation
  zh: |-
    梯度累积（Accumulation）
- en: |-
    Adding up the gradients of several micro-batches before one update
  zh: |-
    先把几个 micro-batch 的梯度加起来，再做一次更新
- en: |-
    Activation offloading
  zh: |-
    激活值卸载（Activation offloading）
- en: |-
    Keeping each checkpointed layer's input in the host's RAM until the backward pass
  zh: |-
    把开了梯度检查点的各层的输入放在主机内存里，直到反向传播
- en: |-
    Activations
  zh: |-
    激活值（Activations）
- en: |-
    What the forward pass keeps so that the backward pass can work
  zh: |-
    前向传播为了让反向传播能够进行而保留的东西
- en: |-
    Active parameters
  zh: |-
    激活参数（Active parameters）
- en: |-
    Those that one token goes through. A mixture of experts stores many more
  zh: |-
    一个 token 会经过的那些参数。混合专家模型存着的参数要多得多
- en: |-
    Adafactor
  zh: |-
    Adafactor
- en: |-
    An optimizer that keeps one number for each row and each column of a matrix
  zh: |-
    一种优化器，为矩阵的每一行、每一列各保留一个数
- en: |-
    AdamW
  zh: |-
    AdamW
- en: |-
    The usual optimizer. It keeps two moments for each trained weight
  zh: |-
    最常用的优化器。它为每个参与训练的权重保留两个矩
- en: |-
    Adapter
  zh: |-
    适配器（Adapter）
- en: |-
    A pair of thin matrices that LoRA trains beside a frozen one
  zh: |-
    LoRA 在冻结的矩阵旁边训练的一对细长矩阵
- en: |-
    All-gather, all-reduce, reduce-scatter
  zh: |-
    All-gather、all-reduce、reduce-scatter
- en: |-
    Exchanges between ranks: each gets every piece; each gets the sum; each gets its piece of the sum
  zh: |-
    rank 之间的数据交换，依次是：各自得到所有的份；各自得到总和；各自得到总和中属于自己的那一份
- en: |-
    Allocated
  zh: |-
    已分配（Allocated）
- en: |-
    The memory that holds tensors
  zh: |-
    存放着张量的显存
- en: |-
    Allocator
  zh: |-
    分配器（Allocator）
- en: |-
    The part of PyTorch that takes GPU memory in segments and hands it out in blocks
  zh: |-
    PyTorch 中按段申请显存、再按块分发的部分
- en: |-
    Alpha
  zh: |-
    Alpha
- en: |-
    A multiplier on an adapter's output. It takes no memory
  zh: |-
    乘在适配器输出上的系数，不占显存
- en: |-
    Arithmetic intensity
  zh: |-
    算术强度（Arithmetic intensity）
- en: |-
    An operation's FLOPs per byte that it reads or writes
  zh: |-
    一个运算每读写一个字节所做的 FLOPs
- en: |-
    Attention
  zh: |-
    注意力（Attention）
- en: |-
    The half of a layer in which tokens look at each other
  zh: |-
    一层中 token 互相查看的那一半
- en: |-
    Autocast
  zh: |-
    Autocast
- en: |-
    PyTorch's mixed precision: 16-bit arithmetic, whatever the weights' dtype
  zh: |-
    PyTorch 的混合精度：不管权重是什么 dtype，都用 16 位运算
- en: |-
    Autograd
  zh: |-
    自动求导（Autograd）
- en: |-
    The part of PyTorch that records the forward pass, so that it can run the backward pass
  zh: |-
    PyTorch 中记录前向传播、以便执行反向传播的部分
- en: |-
    Backward pass
  zh: |-
    反向传播（Backward pass）
- en: |-
    The pass back through the layers that makes the gradients
  zh: |-
    倒着走过各层、算出梯度的过程
- en: |-
    Bandwidth
  zh: |-
    带宽（Bandwidth）
- en: |-
    The bytes per second that a device can read and write
  zh: |-
    设备每秒能读写的字节数
- en: |-
    Batch size
  zh: |-
    批大小（Batch size）
- en: |-
    The sequences that go through the model together, on one GPU
  zh: |-
    在一张 GPU 上一起通过模型的序列条数
- en: |-
    bf16, fp16, fp32
  zh: |-
    bf16、fp16、fp32
- en: |-
    Number types of 2, 2 and 4 bytes. bf16 has fp32's range; fp16 has more digits than bf16
  zh: |-
    分别占 2、2 和 4 字节的数值类型。bf16 的范围与 fp32 相同；fp16 的有效数字比 bf16 多
- en: |-
    Block
  zh: |-
    块（Block）
- en: |-
    In quantization, the weights that share a scale. In the allocator, the memory of one tensor
  zh: |-
    在量化中，指共用一个缩放因子的那些权重。在分配器中，指一个张量所占的显存
- en: |-
    Bucket
  zh: |-
    桶（Bucket）
- en: |-
    A flat buffer in which GPUs send gradients to each other
  zh: |-
    GPU 之间用来互发梯度的扁平缓冲区
- en: |-
    Checkpointing
  zh: |-
    梯度检查点（Checkpointing）
- en: |-
    Keeping only each layer's input, and running the layer again in the backward pass. Not the saving of a model to disk
  zh: |-
    只保留每层的输入，反向传播时把这一层重算一遍。不是指把模型保存到磁盘
- en: |-
    Chunked loss
  zh: |-
    分块损失（Chunked loss）
- en: |-
    Making the logits a few hundred tokens at a time
  zh: |-
    每次只为几百个 token 生成 logits
- en: |-
    Completion
  zh: |-
    生成结果（Completion）
- en: |-
    The text that a model generates for a prompt
  zh: |-
    模型针对一个提示词生成的文本
- en: |-
    Component
  zh: |-
    组成部分（Component）
- en: |-
    One kind of tensor in memory: weights, gradients, optimizer state, activations, attention's scores or logits
  zh: |-
    显存里的一类张量：权重、梯度、优化器状态、激活值、注意力分数或 logits
- en: |-
    Compute-bound, memory-bound
  zh: |-
    计算受限、访存受限（Compute-bound, memory-bound）
- en: |-
    Limited by the peak rate of arithmetic; limited by the bandwidth
  zh: |-
    前者受限于峰值算力，后者受限于带宽
- en: |-
    CUDA
  zh: |-
    CUDA
- en: |-
    NVIDIA's software for running code on its GPUs
  zh: |-
    NVIDIA 用来在其 GPU 上运行代码的软件
- en: |-
    Cutoff
  zh: |-
    截断长度（Cutoff）
- en: |-
    The length at which samples are truncated. It reserves nothing
  zh: |-
    样本超过多长就被截断。它不预留任何显存
- en: |-
    DDP
  zh: |-
    DDP
- en: |-
    Distributed data parallel: each GPU holds the whole model and reads different samples
  zh: |-
    分布式数据并行：每张 GPU 都持有整个模型，各读各的样本
- en: |-
    Dense model
  zh: |-
    稠密模型（Dense model）
- en: |-
    One whose every parameter works on every token
  zh: |-
    每个参数都作用于每个 token 的模型
- en: |-
    Double quantization
  zh: |-
    双重量化（Double quantization）
- en: |-
    Rounding the scales of 4-bit weights to 8 bits
  zh: |-
    把 4 位权重的缩放因子再舍入到 8 位
- en: |-
    DPO
  zh: |-
    DPO
- en: |-
    Direct preference optimization: learning from pairs of a chosen and a rejected answer
  zh: |-
    直接偏好优化：从成对的回答中学习，一个被选中，一个被拒绝
- en: |-
    Dropout
  zh: |-
    Dropout
- en: |-
    Zeroing a random few of a layer's inputs during training
  zh: |-
    训练时随机把一层的少数输入置零
- en: |-
    Dry run
  zh: |-
    空跑（Dry run）
- en: |-
    The real training step on tensors that have shapes but no data
  zh: |-
    在只有形状、没有数据的张量上运行真实的训练步
- en: |-
    Dtype
  zh: |-
    数据类型（Dtype）
- en: |-
    A tensor's number type
  zh: |-
    张量的数值类型
- en: |-
    Eager attention
  zh: |-
    eager 注意力（Eager attention）
- en: |-
    The plain kind, which stores every score
  zh: |-
    最朴素的那种，会存下所有分数
- en: |-
    Effective batch
  zh: |-
    等效 batch（Effective batch）
- en: |-
    The samples in one update: batch size × accumulation × GPUs
  zh: |-
    一次更新里的样本数：batch size × 累积步数 × GPU 数
- en: |-
    Elementwise operation
  zh: |-
    逐元素运算（Elementwise operation）
- en: |-
    One that treats each number on its own, such as an addition
  zh: |-
    对每个数单独处理的运算，比如加法
- en: |-
    Embedding
  zh: |-
    嵌入层（Embedding）
- en: |-
    The table that turns tokens into vectors
  zh: |-
    把 token 变成向量的那张表
- en: |-
    Epoch
  zh: |-
    Epoch
- en: |-
    One pass over the data
  zh: |-
    把数据完整过一遍
- en: |-
    Estimate
  zh: |-
    估算（Estimate）
- en: |-
    A figure from the course's formulas
  zh: |-
    由课程的公式得出的数
- en: |-
    Evaluation
  zh: |-
    评估（Evaluation）
- en: |-
    Scoring held-out samples during training. It has its own batch size
  zh: |-
    训练期间给留出的样本打分。它有自己的 batch size
- en: |-
    Expandable segments
  zh: |-
    可扩展段（Expandable segments）
- en: |-
    An allocator setting that lets free pages go back from the middle of a segment
  zh: |-
    分配器的一项设置，让段中间的空闲页也能归还
- en: |-
    Expert
  zh: |-
    专家（Expert）
- en: |-
    One of a layer's many small MLPs
  zh: |-
    一层里许多个小 MLP 中的一个
- en: |-
    Flash attention
  zh: |-
    Flash attention
- en: |-
    Exact attention, a block at a time, that never stores the scores
  zh: |-
    逐块计算、从不保存分数的精确注意力
- en: |-
    FLOP
  zh: |-
    FLOP
- en: |-
    One multiplication or addition
  zh: |-
    一次乘法或加法
- en: |-
    Forward pass
  zh: |-
    前向传播（Forward pass）
- en: |-
    The run through the layers that ends in the loss
  zh: |-
    依次通过各层、最后得到损失的过程
- en: |-
    Fragmentation
  zh: |-
    碎片化（Fragmentation）
- en: |-
    Free memory that is of no use because it lies in pieces
  zh: |-
    显存虽然空闲，却因为零散而用不上
- en: |-
    Freeze tuning
  zh: |-
    freeze 微调（Freeze tuning）
- en: |-
    Training the last few layers in full, and nothing else
  zh: |-
    只完整训练最后几层，其余都不训练
- en: |-
    Frozen
  zh: |-
    冻结（Frozen）
- en: |-
    Not trained, and so without gradient or optimizer state
  zh: |-
    不参与训练，因此没有梯度和优化器状态
- en: |-
    FSDP
  zh: |-
    FSDP
- en: |-
    Fully sharded data parallel: PyTorch's own version of ZeRO's stage 3
  zh: |-
    完全分片数据并行：PyTorch 自己实现的 ZeRO 阶段 3
- en: |-
    Fused
  zh: |-
    融合（Fused）
- en: |-
    Several steps in one kernel, so that what lies between them is never stored
  zh: |-
    把几个步骤放进一个 kernel，中间结果就不必保存
- en: |-
    GiB, MiB
  zh: |-
    GiB、MiB
- en: |-
    2³⁰ and 2²⁰ bytes. A GiB is 7% more than a GB
  zh: |-
    2³⁰ 和 2²⁰ 字节。一个 GiB 比一个 GB 多 7%
- en: |-
    Gradient scaler
  zh: |-
    梯度缩放器（Gradient scaler）
- en: |-
    What keeps small fp16 gradients from rounding to zero
  zh: |-
    防止很小的 fp16 梯度被舍入成零
- en: |-
    Gradient
  zh: |-
    梯度（Gradient）
- en: |-
    For each weight, which way to move it
  zh: |-
    指出每个权重该往哪边调
- en: |-
    Grouped product
  zh: |-
    分组矩阵乘法（Grouped product）
- en: |-
    One operation that multiplies each expert's tokens by that expert's matrix
  zh: |-
    用一次运算，把每个专家的 token 乘以该专家的矩阵
- en: |-
    Grouped-query attention
  zh: |-
    分组查询注意力（Grouped-query attention）
- en: |-
    Several heads sharing one set of keys and values
  zh: |-
    几个注意力头共用一组 key 和 value
- en: |-
    GRPO
  zh: |-
    GRPO
- en: |-
    Group relative policy optimization: generating several completions, and learning from the better ones
  zh: |-
    组相对策略优化：生成几个结果，再向其中较好的学习
- en: |-
    Head
  zh: |-
    输出头、注意力头（Head）
- en: |-
    The model's last matrix, which makes the logits. Also one of a layer's side-by-side attentions
  zh: |-
    模型的最后一个矩阵，用来生成 logits。也指一层里并排的几个注意力之一
- en: |-
    Held out
  zh: |-
    留出（Held out）
- en: |-
    Kept back from training, to grade the model on
  zh: |-
    不参与训练，留着给模型打分
- en: |-
    Hidden size
  zh: |-
    隐藏维度（Hidden size）
- en: |-
    The numbers that stand for one token between layers
  zh: |-
    层与层之间，一个 token 用多少个数来表示
- en: |-
    Hole
  zh: |-
    空洞（Hole）
- en: |-
    A free block inside a segment: "reserved but unallocated"
  zh: |-
    段内的空闲块，即“reserved but unallocated”
- en: |-
    Host
  zh: |-
    主机（Host）
- en: |-
    The computer's own RAM and CPU, as against the GPU
  zh: |-
    计算机自己的内存和 CPU，与 GPU 相对
- en: |-
    int8
  zh: |-
    int8
- en: |-
    Weights rounded to 8 bits
  zh: |-
    舍入到 8 位的权重
- en: |-
    k-bit
  zh: |-
    k-bit
- en: |-
    In 4 or 8 bits. To "prepare for k-bit training" turns all that is not quantized into fp32
  zh: |-
    指 4 位或 8 位。“k-bit 训练预处理”会把所有没量化的部分转成 fp32
- en: |-
    Kernel
  zh: |-
    算子（Kernel）
- en: |-
    One routine that runs on the device
  zh: |-
    在设备上运行的一段程序
- en: |-
    Key, query, value
  zh: |-
    键、查询、值（Key, query, value）
- en: |-
    What a token offers, looks for and hands over in attention
  zh: |-
    在注意力中，一个 token 有什么、要找什么、交出什么
- en: |-
    KV cache
  zh: |-
    KV 缓存（KV cache）
- en: |-
    Stored keys and values. It serves generating, not training
  zh: |-
    存下来的 key 和 value。它用于生成，不用于训练
- en: |-
    Layer
  zh: |-
    层（Layer）
- en: |-
    One of the equal stages that a model is a stack of: attention, then an MLP
  zh: |-
    模型由若干相同的环节堆叠而成，每个环节是一层：先注意力，后 MLP
- en: |-
    Learning rate
  zh: |-
    学习率（Learning rate）
- en: |-
    About how far Adam moves a weight in one update
  zh: |-
    大致是 Adam 一次更新把权重移动多远
- en: |-
    Liger
  zh: |-
    Liger
- en: |-
    A library of fused GPU kernels for the loss, the norm, RoPE and the MLP
  zh: |-
    一个融合 GPU kernel 库，涵盖损失、归一化、RoPE 和 MLP
- en: |-
    Linear attention
  zh: |-
    线性注意力（Linear attention）
- en: |-
    Attention that keeps running sums in place of scores, so its work grows only with the length
  zh: |-
    用累加和代替分数的注意力，计算量只随长度线性增长
- en: |-
    LLaMA Pro
  zh: |-
    LLaMA Pro
- en: |-
    Adding new layers to a model, and training only those
  zh: |-
    给模型添加新的层，并且只训练这些层
- en: |-
    LLaMA-Factory, TRL
  zh: |-
    LLaMA-Factory、TRL
- en: |-
    Two trainers that are built on transformers
  zh: |-
    两个建立在 transformers 之上的训练框架
- en: |-
    Log-probability
  zh: |-
    对数概率（Log-probability）
- en: |-
    The log of the probability that a model gives to a token, or the sum of those over a sequence
  zh: |-
    模型给某个 token 的概率的对数，或者一条序列上这些对数的和
- en: |-
    Logits
  zh: |-
    Logits
- en: |-
    A number for every entry of the vocabulary, for every token
  zh: |-
    每个 token 对词表里的每一项都有的一个数
- en: |-
    LongLoRA
  zh: |-
    LongLoRA
- en: |-
    Training with attention inside groups of tokens, which are shifted in half of the heads
  zh: |-
    训练时只在 token 分组内部做注意力，其中一半注意力头的分组是错开的
- en: |-
    LoRA
  zh: |-
    LoRA
- en: |-
    Low-rank adaptation: freezing the model and training adapters
  zh: |-
    低秩适配：冻结模型，只训练适配器
- en: |-
    Loss
  zh: |-
    损失（Loss）
- en: |-
    One number for how badly the model predicted each next token
  zh: |-
    一个数，表示模型对每个“下一个 token”预测得有多差
- en: |-
    Lower bound
  zh: |-
    耗时下限（Lower bound）
- en: |-
    The time that a step's FLOPs take at the device's peak rate
  zh: |-
    以设备的峰值算力做完一步的 FLOPs 所需的时间
- en: |-
    Mask
  zh: |-
    掩码（Mask）
- en: |-
    A table of which token may see which
  zh: |-
    一张表，规定哪个 token 可以看到哪个
- en: |-
    Master weights
  zh: |-
    主权重（Master weights）
- en: |-
    The fp32 copy of 16-bit weights that takes the updates
  zh: |-
    16 位权重的 fp32 副本，更新作用在它上面
- en: |-
    Math kernel
  zh: |-
    Math kernel
- en: |-
    SDPA's fallback, which stores the scores
  zh: |-
    SDPA 的兜底实现，会保存分数
- en: |-
    Merging
  zh: |-
    合并（Merging）
- en: |-
    Adding the adapters into the weights, after training
  zh: |-
    训练结束后，把适配器加进权重里
- en: |-
    MFU
  zh: |-
    MFU
- en: |-
    Model FLOPs utilisation: the FLOPs that a step needs, as a share of what the device could do in that time
  zh: |-
    模型算力利用率：一步需要的 FLOPs，占设备在同样时间内能做的比例
- en: |-
    Micro-batch
  zh: |-
    微批次（Micro-batch）
- en: |-
    The samples of one forward and backward pass, when an update has several
  zh: |-
    一次更新包含多次前向和反向传播时，其中一次所用的样本
- en: |-
    Mixed precision
  zh: |-
    混合精度（Mixed precision）
- en: |-
    16-bit arithmetic with fp32 updates: either autocast on fp32 weights, or DeepSpeed's 16-bit weights with master weights
  zh: |-
    用 16 位运算、用 fp32 更新：可以是 fp32 权重加 autocast，也可以是 DeepSpeed 的 16 位权重加主权重
- en: |-
    Mixture of experts (MoE)
  zh: |-
    混合专家模型（Mixture of experts，MoE）
- en: |-
    A model whose layers have many experts, of which each token uses a few
  zh: |-
    每层有许多专家、而每个 token 只用其中几个的模型
- en: |-
    MLP
  zh: |-
    MLP
- en: |-
    The wider second half of a layer
  zh: |-
    一层中更宽的后一半
- en: |-
    Moments
  zh: |-
    矩（Moments）
- en: |-
    Adam's running averages of the gradient and of its square
  zh: |-
    Adam 对梯度及其平方的滑动平均
- en: |-
    NF4
  zh: |-
    NF4
- en: |-
    A set of 16 values for 4-bit weights, closest together near zero
  zh: |-
    供 4 位权重使用的 16 个值，在零附近最密集
- en: |-
    Norm
  zh: |-
    归一化层（Norm）
- en: |-
    A step in each layer that rescales its numbers
  zh: |-
    每层里重新缩放数值的一个步骤
- en: |-
    NVLink, PCIe
  zh: |-
    NVLink、PCIe
- en: |-
    A fast direct link between GPUs; the slower slot that every card sits in
  zh: |-
    前者是 GPU 之间的高速直连，后者是每张卡都插在上面的、较慢的插槽
- en: |-
    Objective
  zh: |-
    训练目标（Objective）
- en: |-
    What training aims at: SFT, DPO or GRPO
  zh: |-
    训练所追求的目标：SFT、DPO 或 GRPO
- en: |-
    Offload
  zh: |-
    卸载（Offload）
- en: |-
    Keeping optimizer state or weights in the host's RAM
  zh: |-
    把优化器状态或权重放在主机内存里
- en: |-
    Optimizer state
  zh: |-
    优化器状态（Optimizer state）
- en: |-
    What the optimizer keeps from one update to the next
  zh: |-
    优化器从一次更新留到下一次的东西
- en: |-
    Overhead
  zh: |-
    额外开销（Overhead）
- en: |-
    CUDA's own memory, and the allocator's holes
  zh: |-
    CUDA 自己占的显存，加上分配器的空洞
- en: |-
    Packing
  zh: |-
    打包（Packing）
- en: |-
    Joining several samples into one sequence
  zh: |-
    把几条样本拼成一条序列
- en: |-
    Padding
  zh: |-
    填充（Padding）
- en: |-
    Filling a batch's shorter sequences up to its longest
  zh: |-
    把 batch 里较短的序列补到与最长的一样长
- en: |-
    Paged optimizer
  zh: |-
    分页优化器（Paged optimizer）
- en: |-
    One whose state the driver may move to the host when the card is full
  zh: |-
    卡满了的时候，驱动可以把它的状态挪到主机上
- en: |-
    Parameters, weights
  zh: |-
    参数、权重（Parameters, weights）
- en: |-
    The numbers that a model consists of
  zh: |-
    构成模型的那些数
- en: |-
    Peak
  zh: |-
    峰值（Peak）
- en: |-
    The most memory that is alive at one moment
  zh: |-
    同一时刻显存占用的最大值
- en: |-
    peft
  zh: |-
    peft
- en: |-
    The library that adds LoRA to a model
  zh: |-
    给模型加上 LoRA 的库
- en: |-
    Pinned RAM
  zh: |-
    锁页内存（Pinned RAM）
- en: |-
    Host RAM that a GPU can copy to and from directly
  zh: |-
    GPU 可以直接读写复制的主机内存
- en: |-
    Position embeddings
  zh: |-
    位置编码（Position embeddings）
- en: |-
    What tells the model where each token is
  zh: |-
    告诉模型每个 token 在什么位置
- en: |-
    Position interpolation
  zh: |-
    位置插值（Position interpolation）
- en: |-
    Dividing positions by a factor, so that a model can read a longer context
  zh: |-
    把位置除以一个系数，让模型能读更长的上下文
- en: |-
    Prefill
  zh: |-
    预填充（Prefill）
- en: |-
    The first pass of generation, which reads the whole prompt
  zh: |-
    生成时的第一次前向传播，读入整个提示词
- en: |-
    QLoRA
  zh: |-
    QLoRA
- en: |-
    LoRA on frozen weights that are stored in 4 bits
  zh: |-
    在以 4 位存储的冻结权重上做 LoRA
- en: |-
    Quantization
  zh: |-
    量化（Quantization）
- en: |-
    Rounding weights to a few allowed values
  zh: |-
    把权重舍入到少数几个允许的值
- en: |-
    Rank
  zh: |-
    秩、进程编号（Rank）
- en: |-
    An adapter's narrow width. Also one process of a run on several GPUs
  zh: |-
    适配器较窄那一边的宽度，即秩。也指多卡训练中的一个进程，正文里直接写作 rank
- en: |-
    Reference model
  zh: |-
    参考模型（Reference model）
- en: |-
    The model as it was before DPO, to compare with
  zh: |-
    DPO 之前的模型，用来作对照
- en: |-
    Reserved
  zh: |-
    已预留（Reserved）
- en: |-
    Allocated memory, and the holes that the allocator keeps
  zh: |-
    已分配的显存，加上分配器留着的空洞
- en: |-
    Roofline
  zh: |-
    屋顶线（Roofline）
- en: |-
    The highest speed that is possible at each arithmetic intensity
  zh: |-
    每种算术强度下可能达到的最高速度
- en: |-
    RoPE
  zh: |-
    旋转位置编码（RoPE）
- en: |-
    Rotary position embeddings: the rotation that gives queries and keys their positions
  zh: |-
    通过旋转给 query 和 key 加上位置信息的方法
- en: |-
    Router
  zh: |-
    路由器（Router）
- en: |-
    The small matrix that picks each token's experts
  zh: |-
    为每个 token 挑选专家的小矩阵
- en: |-
    Sample
  zh: |-
    样本（Sample）
- en: |-
    One example from a data set
  zh: |-
    数据集里的一条数据
- en: |-
    Scale model
  zh: |-
    缩比模型（Scale model）
- en: |-
    The small model with few layers and a small vocabulary, so that it has a 7B model's proportions
  zh: |-
    只留几层、词表也缩小的小模型，比例因此与 7B 模型相同
- en: |-
    Scores
  zh: |-
    注意力分数（Scores）
- en: |-
    One number for each pair of tokens, in each attention head
  zh: |-
    每个注意力头里，每一对 token 对应的一个数
- en: |-
    SDPA
  zh: |-
    SDPA
- en: |-
    PyTorch's attention function, which chooses among several kernels
  zh: |-
    PyTorch 的注意力函数，会在几种 kernel 中选一种
- en: |-
    Segment
  zh: |-
    段（Segment）
- en: |-
    One piece of memory that the allocator took from the driver
  zh: |-
    分配器从驱动那里申请来的一整片显存
- en: |-
    Sequence length
  zh: |-
    序列长度（Sequence length）
- en: |-
    The tokens that the model reads in one piece
  zh: |-
    模型一次读入的 token 数
- en: |-
    Sequence parallelism
  zh: |-
    序列并行（Sequence parallelism）
- en: |-
    Dividing the tokens of one sequence between GPUs. Also called context parallelism
  zh: |-
    把一条序列的 token 分给多张 GPU。也叫上下文并行
- en: |-
    SFT
  zh: |-
    SFT
- en: |-
    Supervised fine-tuning: learning to predict given texts
  zh: |-
    监督微调：学习预测给定的文本
- en: |-
    SGD
  zh: |-
    SGD
- en: |-
    The plainest optimizer, with no state
  zh: |-
    最简单的优化器，没有状态
- en: |-
    Shard
  zh: |-
    分片（Shard）
- en: |-
    One GPU's piece of something that is split over several
  zh: |-
    某样东西切分到多张 GPU 后，其中一张持有的那一份
- en: |-
    Sliding window
  zh: |-
    滑动窗口（Sliding window）
- en: |-
    Attention that sees only the last few thousand tokens
  zh: |-
    只看最近几千个 token 的注意力
- en: |-
    Softmax
  zh: |-
    Softmax
- en: |-
    What turns scores into weights that add up to 1
  zh: |-
    把分数变成总和为 1 的权重
- en: |-
    Step
  zh: |-
    训练步（Step）
- en: |-
    Forward pass, backward pass and update
  zh: |-
    前向传播、反向传播加参数更新
- en: |-
    Tail
  zh: |-
    长尾（Tail）
- en: |-
    A data set's few very long samples
  zh: |-
    数据集里少数特别长的样本
- en: |-
    Targets
  zh: |-
    目标模块（Targets）
- en: |-
    The matrices that get an adapter
  zh: |-
    加了适配器的那些矩阵
- en: |-
    Tensor parallelism
  zh: |-
    张量并行（Tensor parallelism）
- en: |-
    Cutting each matrix across GPUs that work on the same samples
  zh: |-
    把每个矩阵切开分给多张 GPU，它们处理同一批样本
- en: |-
    Tensor
  zh: |-
    张量（Tensor）
- en: |-
    An array of numbers
  zh: |-
    由数组成的数组
- en: |-
    Tied weights
  zh: |-
    权重共享（Tied weights）
- en: |-
    One matrix that is both the embedding and the head
  zh: |-
    同一个矩阵既是嵌入层，又是输出头
- en: |-
    Tight
  zh: |-
    临界（Tight）
- en: |-
    So near the card's limit that it may or may not fit
  zh: |-
    非常接近显卡的上限，可能放得下，也可能放不下
- en: |-
    Token
  zh: |-
    词元（Token）
- en: |-
    A piece of a word
  zh: |-
    词的一个片段
- en: |-
    torch.compile
  zh: |-
    torch.compile
- en: |-
    PyTorch's compiler, which fuses operations
  zh: |-
    PyTorch 的编译器，会融合运算
- en: |-
    Traffic
  zh: |-
    通信量（Traffic）
- en: |-
    The bytes that one GPU sends to the others in a step
  zh: |-
    一张 GPU 在一步里发给其他 GPU 的字节数
- en: |-
    Triton
  zh: |-
    Triton
- en: |-
    A language for GPU kernels. Liger and Unsloth are written in it
  zh: |-
    编写 GPU kernel 的语言。Liger 和 Unsloth 就是用它写的
- en: |-
    Unsloth
  zh: |-
    Unsloth
- en: |-
    A library for fine-tuning, with its own kernels and offloaded checkpoints
  zh: |-
    一个微调库，有自己的 kernel 和带卸载的梯度检查点
- en: |-
    vLLM
  zh: |-
    vLLM
- en: |-
    A library for fast generation
  zh: |-
    用于快速生成的库
- en: |-
    Vocabulary
  zh: |-
    词表（Vocabulary）
- en: |-
    The list of all tokens
  zh: |-
    所有 token 的列表
- en: |-
    Worker
  zh: |-
    工作进程（Worker）
- en: |-
    A thread or process that prepares batches in the background
  zh: |-
    在后台准备 batch 的线程或进程
- en: |-
    Workspace
  zh: |-
    工作区（workspace）
- en: |-
    Memory that PyTorch sets aside on a GPU for its matrix products, whatever the model
  zh: |-
    PyTorch 在 GPU 上为矩阵乘法预留的显存，与模型无关
- en: |-
    ZeRO
  zh: |-
    ZeRO
- en: |-
    DeepSpeed's sharding of optimizer state (stage 1), gradients (2) and weights (3)
  zh: |-
    DeepSpeed 的分片方案：优化器状态（阶段 1）、梯度（2）和权重（3）
