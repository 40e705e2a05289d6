format: 1
passages:
- en: |-
    # Lab 13 · Checkpointing that offloads
  zh: |-
    # 实验 13 · 带卸载的梯度检查点
- en: |-
    *About 16 minutes, after [lesson 13](../notebooks/13_long_context.ipynb). The stretch takes 15 minutes more.*
  zh: |-
    *约 16 分钟，在[第 13 课](../notebooks/13_long_context.ipynb)之后做。进阶题另需 15 分钟。*
- en: |-
    A long context needs two kinds of memory: the GPU's and the host's. You will work out which one ends first, move the
    layer inputs from one to the other, and then divide a sequence between several GPUs.
  zh: |-
    长上下文需要两种存储：GPU 的显存（GPU memory）和主机的内存。你将算出哪一种先用完，把各层输入从一边挪到另一边，再把一条序列分给多张 GPU。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: which memory ends first?
  zh: |-
    ## 1 · 热身：哪种存储先用完？
- en: |-
    Return the most tokens that a run with offloaded inputs can take, as a whole number. Every number takes 2 bytes.
  zh: |-
    返回卸载（offload）各层输入之后，训练最多能处理多少个 token，取整数。每个数占 2 字节。
- en: |-
    - The GPU has `gpu_bytes` free beside the weights. It needs `one_layer` numbers per token.
    - The host has `host_bytes` free. It holds every layer's input: `width` numbers per token, for each of `layers`.
    - The machine has `n_gpus` GPUs. Each trains on a sequence of its own, and they share the host's RAM.
  zh: |-
    - GPU 除权重外还有 `gpu_bytes` 空闲。每个 token 需要 `one_layer` 个数。
    - 主机有 `host_bytes` 空闲。它存放每一层的输入：共 `layers` 层，每层每个 token 有 `width` 个数。
    - 机器上有 `n_gpus` 张 GPU。每张训练各自的序列，但共用主机内存。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    Work out two limits, one for each memory: its free bytes, divided by its bytes per token. The smaller one counts.
  zh: |-
    给两种存储各算一个上限：空闲字节数除以每个 token 的字节数。取较小的那个。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    More GPUs do not change what one GPU holds. But every GPU sends its own inputs to the same host.
  zh: |-
    GPU 多了，单张 GPU 要存的东西不变。但每张 GPU 都会把自己的输入送到同一台主机。
- en: |-
    ## 2 · Checkpointing that offloads
  zh: |-
    ## 2 · 带卸载的梯度检查点
- en: |-
    `layers` is a list of modules. Return the result of running `x` through them in order, with a checkpoint around each
    layer, and with each layer's input waiting in host RAM. The gradients must not change, also when `x` itself requires
    none, as under LoRA.
  zh: |-
    `layers` 是模块列表。返回 `x` 依次通过它们的结果，要求每层都包一个检查点，每层的输入都放在主机内存里等候。梯度不能改变，即使 `x` 本身不需要梯度（LoRA 就是这样）。
- en: |-
    Inside `with saved_tensors_hooks(pack, unpack):`, autograd calls `pack(tensor)` for each tensor that it saves, and
    keeps what that returns. In the backward pass it calls `unpack` on what it kept, to get the tensor back.
  zh: |-
    在 `with saved_tensors_hooks(pack, unpack):` 里面，autograd 每保存一个张量就调用 `pack(tensor)`，并保留它的返回值。反向传播（backward pass）时，再对保留的东西调用 `unpack`，取回张量。
- en: |-
    This lab runs on a CPU, where `.cpu()` does nothing. So use `to_host(tensor)` and `to_device(tensor)`. Each returns a
    copy, and tells the check on which side to count it.
  zh: |-
    本实验在 CPU 上运行，`.cpu()` 不起任何作用。所以请用 `to_host(tensor)` 和 `to_device(tensor)`。它们各返回一份副本，并告诉检查程序该记在哪一边。
- en: |-
    For 32 layers, your budget is **10** tensors the size of `x` on the device, and **32** on the host.
  zh: |-
    32 层时，你的预算是：与 `x` 一样大的张量，设备上 **10** 个，主机上 **32** 个。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Start with plain checkpointing: `checkpoint(layer, x, use_reentrant=False)` for each layer. That is right, and over
    the device's budget.
  zh: |-
    先写普通的梯度检查点（gradient checkpointing）：对每层调用 `checkpoint(layer, x, use_reentrant=False)`。这样结果是对的，但会超出设备的预算。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    A checkpoint saves its input as any other operation does, so hooks *around* it see that input. They do not see what
    the layer saves inside it.
  zh: |-
    检查点保存输入的方式和其他运算一样，所以包在它*外面*的钩子能看到这个输入，却看不到那一层在里面保存的东西。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    `to_host` can be your `pack`, and `to_device` your `unpack`.
  zh: |-
    `to_host` 可以当作你的 `pack`，`to_device` 当作 `unpack`。
- en: |-
    ## 3 · Stretch: sequence parallelism
  zh: |-
    ## 3 · 进阶：序列并行
- en: |-
    We use lists in place of GPUs: item $i$ of a list is what GPU $i$ holds. `qs`, `ks` and `vs` are such lists, and each
    item has the shape heads × tokens × width. GPU 0 has the first tokens of the sequence, GPU 1 the next, and so on.
  zh: |-
    我们用列表代替 GPU：列表的第 $i$ 项就是第 $i$ 张 GPU 持有的东西。`qs`、`ks` 和 `vs` 都是这样的列表，每一项的形状是头数 × token 数 × 宽度。GPU 0 持有序列最前面的 token，GPU 1 持有接下来的，依此类推。
- en: |-
    Return the list of attention's outputs, divided between the GPUs in the same way. `attend(q, k, v)` is causal
    attention on one GPU. Call it once for each GPU, with *all* the tokens but only that GPU's share of the heads. The
    number of GPUs divides both the heads and the tokens.
  zh: |-
    返回注意力输出的列表，按同样的方式分在各 GPU 上。`attend(q, k, v)` 是单张 GPU 上的因果注意力。为每张 GPU 调用一次，传入*全部* token，但只传它分到的那些头。头数和 token 数都能被 GPU 数整除。
- en: |-
    Heads never look at each other, so a GPU can compute some of the heads alone. But it needs every token of those heads.
  zh: |-
    注意力头之间从不互相查看，所以一张 GPU 可以独自计算其中几个头。但它需要这些头的所有 token。
- en: |-
    Cut each GPU's tensor into $n$ pieces along the heads, with `chunk`. GPU $i$ takes piece $i$ from every GPU, and joins
    them along the tokens with `torch.cat`.
  zh: |-
    用 `chunk` 把每张 GPU 的张量沿头的维度切成 $n$ 份。第 $i$ 张 GPU 从每张 GPU 取第 $i$ 份，再用 `torch.cat` 沿 token 维拼起来。
- en: |-
    After `attend`, do the same exchange in the other direction: cut along the tokens, and join along the heads.
  zh: |-
    `attend` 之后，反过来再交换一次：沿 token 维切，沿头的维度拼。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [14 · Is a 30B mixture of experts a 3B model?](../notebooks/14_mixtures_of_experts.ipynb)
  zh: |-
    **下一课**：[14 · 30B 的混合专家模型算 3B 模型吗？](../notebooks/14_mixtures_of_experts.ipynb)
- en: |-
    transformers does the same, with PyTorch's ready-made hooks `torch.autograd.graph.save_on_cpu(pin_memory=True)`.
    Unsloth and TRL also copy on a second CUDA stream, so that the GPU can compute while the data moves.
  zh: |-
    transformers 也是这么做的，用的是 PyTorch 现成的钩子 `torch.autograd.graph.save_on_cpu(pin_memory=True)`。Unsloth 和 TRL 还会在另一个 CUDA stream 上复制，这样搬数据的同时 GPU 也能计算。
- en: |-
    Between real GPUs this exchange is called **all-to-all**. No GPU ever holds more than $1/n$ of the queries, keys and
    values. It also shows the method's limit: it cannot use more GPUs than the model has heads.
  zh: |-
    在真实的 GPU 之间，这种交换叫 **all-to-all**。任何一张 GPU 持有的 query、key 和 value 都不超过 $1/n$。由此也能看出这种方法的局限：GPU 数不能多于模型的头数。
