format: 1
passages:
- en: |-
    # Lab 08 · ZeRO and offload by hand
  zh: |-
    # 实验 08 · 手写 ZeRO 与卸载
- en: |-
    *About 39 minutes, after [lesson 08](../notebooks/08_zero_and_offload.ipynb). The stretch takes 26 minutes more.*
  zh: |-
    *约 39 分钟，在[第 08 课](../notebooks/08_zero_and_offload.ipynb)之后做。进阶题另需 26 分钟。*
- en: |-
    You will choose a DeepSpeed config for a budget (exercise 1), and offload an optimizer yourself (exercise 4). If you
    have more time, write DDP and ZeRO stage 1 too. Their checks run your code in **two real processes** on the CPU.
  zh: |-
    你将按预算选出一份 DeepSpeed 配置（第 1 题），并亲手卸载一个优化器（第 4 题）。如果还有时间，再写出 DDP 和 ZeRO 阶段 1。这两题的检查会在 CPU 上用**两个真实的进程**运行你的代码。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: choose a config for a budget
  zh: |-
    ## 1 · 热身：按预算选配置
- en: |-
    Shard no more than you must. Stage 3 has to send half as much again as stages 1 and 2, and offload costs far more
    time than that. So take the first of these six that works:
  zh: |-
    分片够用就好。阶段 3 必须比阶段 1 和 2 多发送一半的数据，而卸载（offload）多花的时间远不止于此。所以在下面六种里，取第一个可行的：
- en: |-
    > stage 1, stage 2, stage 3, stage 2 with the optimizer offloaded, stage 3 with the optimizer offloaded, stage 3
    > with the optimizer and the weights offloaded
  zh: |-
    > 阶段 1；阶段 2；阶段 3；阶段 2 加优化器卸载；阶段 3 加优化器卸载；阶段 3 加优化器和权重卸载
- en: |-
    `setup` has a model, a card and `n_gpus`, all in one machine with `host_ram` bytes of free RAM. For a choice
    such as `estimate(setup.replace(sharding="zero3", offload="optimizer"))`, or `offload="all"`, the report has a
    `verdict` and `host_bytes`, which is what *each* rank offloads. A choice works if the verdict is `"fits"` and the
    RAM is enough.
  zh: |-
    `setup` 给定了模型、显卡和 `n_gpus`，所有卡都在同一台机器上，空闲内存为 `host_ram` 字节。对于某种选择，比如 `estimate(setup.replace(sharding="zero3", offload="optimizer"))` 或者 `offload="all"`，报告里有 `verdict` 和 `host_bytes`，后者是*每个* rank 卸载的量。结论为 `"fits"` 且内存够用，这种选择就可行。
- en: |-
    Return its DeepSpeed config as a dict, in the form of the lesson's JSON, or `None` if nothing works. Only
    `"zero_optimization"` is read, and in it the stage and the two offloads.
  zh: |-
    以字典形式返回它的 DeepSpeed 配置，格式同课上的 JSON；都不可行就返回 `None`。检查只读取 `"zero_optimization"` 里的阶段和两种卸载。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Loop over six pairs of a stage and an offload, and return at the first that works. Without offload, `host_bytes` may
    be `None`.
  zh: |-
    遍历六种“阶段加卸载”的组合，遇到第一个可行的就返回。不卸载时，`host_bytes` 可能是 `None`。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    The ranks share one machine, so it needs `setup.n_gpus` times `host_bytes`.
  zh: |-
    各个 rank 共用一台机器，所以它需要 `setup.n_gpus` 乘以 `host_bytes` 的内存。
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    The last choice is `{"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "offload_param":
    {"device": "cpu"}}}`. The others leave keys out.
  zh: |-
    最后一种选择是 `{"zero_optimization": {"stage": 3, "offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}}`。其他几种省去相应的键即可。
- en: |-
    ## 2 · Stretch: DDP, on two processes
  zh: |-
    ## 2 · 进阶：两个进程上的 DDP
- en: |-
    Both ranks run the same code, and communicate through `torch.distributed`. These calls are all that you need. The last
    three are **collectives**: each waits for the other rank to make the same call, with a tensor of the same size.
  zh: |-
    两个 rank 运行同样的代码，通过 `torch.distributed` 通信。只需要下面这些调用。后三个是**集合通信**（collective）：每个都会等另一个 rank 用同样大小的张量做同样的调用。
- en: |-
    Call
  zh: |-
    调用
- en: |-
    What it does
  zh: |-
    作用
- en: |-
    Returns 0 in one process and 1 in the other
  zh: |-
    在一个进程里返回 0，在另一个里返回 1
- en: |-
    Returns the number of ranks, here 2
  zh: |-
    返回 rank 的个数，这里是 2
- en: |-
    Replaces `tensor`, in place, by its sum over the ranks
  zh: |-
    把 `tensor` 原地替换为它在各 rank 上的和
- en: |-
    Replaces `tensor`, in place, by rank `src`'s
  zh: |-
    把 `tensor` 原地替换为 `src` 这个 rank 上的值
- en: |-
    Fills the list of tensors `pieces` with each rank's `tensor`
  zh: |-
    用各 rank 的 `tensor` 填满张量列表 `pieces`
- en: |-
    They work only inside a check, not in this notebook's own process. Whatever a rank prints is shown here.
  zh: |-
    它们只能在检查里使用，在这个 notebook 自己的进程里不行。rank 打印的内容都会显示在这里。
- en: |-
    Each rank has run a backward pass on its own samples. Replace the gradient of each of `model`'s parameters by its mean
    over the ranks. Frozen or unused parameters have none. There is nothing to return.
  zh: |-
    每个 rank 都已经在自己的样本上做完了反向传播（backward pass）。把 `model` 每个参数的梯度替换为它在各 rank 上的均值。冻结的或没用到的参数没有梯度。不需要返回任何东西。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    Go through `model.parameters()`, and skip those whose `.grad` is `None`.
  zh: |-
    遍历 `model.parameters()`，跳过 `.grad` 为 `None` 的。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    `dist.all_reduce(p.grad)` leaves the sum in `p.grad`, and returns nothing. Then divide.
  zh: |-
    `dist.all_reduce(p.grad)` 把和留在 `p.grad` 里，不返回任何东西。然后再做除法。
- en: |-
    ## 3 · Stretch: shard Adam's state
  zh: |-
    ## 3 · 进阶：给 Adam 的状态分片
- en: |-
    `weights` is the whole model as one flat tensor, the same on both ranks. Its length may be odd. On each call of
    `step`, a rank is given its *own* gradient for all of it.
  zh: |-
    `weights` 是展平成一维张量的整个模型，两个 rank 上相同，长度可能是奇数。每次调用 `step` 时，rank 会拿到它*自己*算出的、针对全部权重的梯度。
- en: |-
    When `step` returns, `weights` must have changed in place, on both ranks, just as `torch.optim.AdamW([weights],
    lr=lr)` would change it for the mean of the gradients. You may use that class. But between steps a rank may hold
    only its half of the two moments: **4 bytes per parameter** in addition to the weights, not 8. The check allows 5.
  zh: |-
    `step` 返回时，两个 rank 上的 `weights` 都必须已被原地更新，结果与 `torch.optim.AdamW([weights], lr=lr)` 按梯度均值更新的相同。可以使用这个类。但在两步之间，每个 rank 只能持有两个矩中属于自己的那一半：除权重外是**每个参数 4 字节**，而不是 8 字节。检查放宽到 5 字节。
- en: |-
    `weights.chunk(2)` gives two views, not copies. Give an AdamW this rank's view alone, and it updates that half of
    `weights` in place.
  zh: |-
    `weights.chunk(2)` 给出的是两个视图，不是副本。只把本 rank 的视图交给一个 AdamW，它就会原地更新 `weights` 的那一半。
- en: |-
    A step has three parts. Average the gradient. Set your half of it as your view's `.grad`, and let the optimizer
    step. Then get the other half of the weights from the rank that updated it.
  zh: |-
    一步分三部分。先对梯度求平均。再把属于你的那一半设为你那个视图的 `.grad`，让优化器更新。最后从更新了另一半权重的 rank 那里把它取过来。
- en: |-
    The halves may differ in length, which `all_gather` refuses. Broadcast each from its owner, on both ranks. And set
    `.grad` to `None` afterwards: a slice keeps the whole gradient in memory.
  zh: |-
    两半的长度可能不同，`all_gather` 不接受这种情况。请在两个 rank 上都执行广播，每一半由它的主人发出。之后把 `.grad` 设为 `None`：切片会让整个梯度一直留在显存（GPU memory）里。
- en: |-
    ## 4 · Offload by hand
  zh: |-
    ## 4 · 手写卸载
- en: |-
    `model` is on the device, in bf16, and some of its parameters may be frozen. Set it up for optimizer offload, and
    return a function `step`. A training step is then `loss.backward()` followed by `step()`.
  zh: |-
    `model` 在设备上，是 bf16 的，其中一些参数可能被冻结。请为它做好优化器卸载，并返回一个函数 `step`。之后的一个训练步就是先 `loss.backward()`，再 `step()`。
- en: |-
    - The host keeps fp32 master weights, and a `torch.optim.AdamW(..., lr=lr)` that updates them.
    - The device has room for only **half** of the gradients. So send each one to the host as soon as it is ready:
      `p.register_post_accumulate_grad_hook(function)` calls `function(p)` at that moment.
    - After `step()`, the model's weights are the new master weights, rounded to bf16.
  zh: |-
    - 主机保存 fp32 的主权重（master weights），以及一个更新它们的 `torch.optim.AdamW(..., lr=lr)`。
    - 设备只放得下**一半**的梯度。所以每个梯度一算好就要送到主机：`p.register_post_accumulate_grad_hook(function)` 会在那一刻调用 `function(p)`。
    - `step()` 之后，模型的权重等于新的主权重舍入到 bf16 的结果。
- en: |-
    This lab runs on a CPU, where `.cpu()` does nothing. So use `to_host(tensor)` and `to_device(tensor)`. Each returns a
    copy, and tells the check on which side to count it.
  zh: |-
    本实验在 CPU 上运行，`.cpu()` 不起任何作用。所以请用 `to_host(tensor)` 和 `to_device(tensor)`。它们各返回一份副本，并告诉检查程序该记在哪一边。
- en: |-
    Make the master weights once, in a dict with the parameters as its keys: `to_host(p.float())` for each that trains.
    Give those to AdamW. Its moments are made where the master weights are.
  zh: |-
    主权重只创建一次，放在以参数为键的字典里：对每个要训练的参数取 `to_host(p.float())`。把它们交给 AdamW。主权重在哪里，它的矩就建在哪里。
- en: |-
    The hook sets the master's `.grad` to an fp32 copy on the host. Then it frees the device's, with `p.grad = None`.
  zh: |-
    钩子把主权重的 `.grad` 设为主机上的一份 fp32 副本，然后用 `p.grad = None` 释放设备上的梯度。
- en: |-
    `step` calls the optimizer's `step`, and copies each master back with `p.data.copy_(...)`.
  zh: |-
    `step` 先调用优化器的 `step`，再用 `p.data.copy_(...)` 把每个主权重复制回去。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [09 · Is my run slow?](../notebooks/09_speed.ipynb)
  zh: |-
    **下一课**：[09 · 我的训练算慢吗？](../notebooks/09_speed.ipynb)
- en: |-
    That is stage 1. Each rank was sent the whole mean gradient and used half of it. Stage 2 sends each rank only its
    own half, with a collective called `reduce_scatter`, and does so piece by piece while the backward pass is still
    running.
  zh: |-
    这就是阶段 1。每个 rank 收到了完整的平均梯度，却只用了一半。阶段 2 用一种叫 `reduce_scatter` 的集合通信，只给每个 rank 发它自己的那一半，而且是趁反向传播还在进行时一段一段地发。
- en: |-
    That is what DeepSpeed's stage 2 does with `offload_optimizer`. On a GPU it also copies in the background, so that
    the backward pass need not wait for PCIe.
  zh: |-
    DeepSpeed 的阶段 2 加上 `offload_optimizer` 做的就是这件事。在 GPU 上它还会在后台复制，这样反向传播就不必等 PCIe。
