format: 1
passages:
- en: |-
    # Lab 09 · Find what slows a loop
  zh: |-
    # 实验 09 · 找出是什么拖慢了循环
- en: |-
    *About 40 minutes, after [lesson 09](../notebooks/09_speed.ipynb). The stretch takes 10 minutes more.*
  zh: |-
    *约 40 分钟，在[第 09 课](../notebooks/09_speed.ipynb)之后做。进阶题另需 10 分钟。*
- en: |-
    Timings differ from one machine to the next, so nothing here is timed. You
    will read a profile, and then make a loop faster in ways that can be counted.
  zh: |-
    耗时因机器而异，所以这里什么都不计时。你将读一份性能剖析（profile），再用数得出来的办法给一个循环提速。
- en: |-
    Fill each gap and run its cell: `check` tries your code, and tells you what is wrong if something is. Do the
    exercises in any order. If you are stuck, open a hint.
  zh: |-
    把每处空白补上，再运行所在的单元格：`check` 会测试你的代码，有问题就告诉你错在哪里。练习可以按任意顺序做。卡住了就点开提示。
- en: |-
    ## 1 · Warm-up: how busy was the GPU?
  zh: |-
    ## 1 · 热身：GPU 有多忙？
- en: |-
    A profile of a GPU lists its kernels, each as a pair `(begin, end)` in milliseconds. They come in no order, and some
    overlap, since a GPU can copy while it computes. Return the fraction of the time from `start` to `stop` in which at
    least one kernel was running, as a number from 0 to 1. Kernels may lie partly or wholly outside that window.
  zh: |-
    GPU 的性能剖析会列出各个 kernel，每个是一对 `(begin, end)`，单位是毫秒。它们没有顺序，有些还互相重叠，因为 GPU 可以边计算边复制。返回从 `start` 到 `stop` 这段时间里，至少有一个 kernel 在运行的时间占比，取值从 0 到 1。kernel 可能部分或完全落在这个窗口之外。
- en: |-
    <details><summary><b>Hint 1 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 2 条）</b></summary>
- en: |-
    Sort the kernels by when they begin, and remember how far you have counted. At first that is `start`.
  zh: |-
    按开始时间给 kernel 排序，并记住已经统计到了哪个时刻。一开始是 `start`。
- en: |-
    <details><summary><b>Hint 2 of 2</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 2 条）</b></summary>
- en: |-
    Of each kernel, count only the part after that point and before `stop`. There may be none.
  zh: |-
    对每个 kernel，只统计它在该时刻之后、`stop` 之前的部分。这部分可能为空。
- en: |-
    ## 2 · Fix a slow loop
  zh: |-
    ## 2 · 修好一个慢循环
- en: |-
    This loop trains correctly, and wastes time in **five** ways. `tokenize(text)` returns a list of at most 64 tokens.
    `model(tokens)` takes a batch of any width, padded with zeros, and returns its loss. Padding does not change the
    loss.
  zh: |-
    这个循环训练得没错，却有**五**处在浪费时间。`tokenize(text)` 返回最多 64 个 token 的列表。`model(tokens)` 接收任意宽度、用零填充（padding）的 batch，返回它的损失。填充不改变损失。
- en: |-
    Copy its body into `fast_training` and remove the waste. It must train on the same batches in the same order, end
    with the same weights, and return the same list of numbers. The check counts your work, and names what is still too
    high.
  zh: |-
    把它的函数体复制到 `fast_training` 里，去掉这些浪费。必须按同样的顺序训练同样的 batch，最终得到同样的权重，并返回同样的数字列表。检查会统计你的工作量，并指出哪一项仍然偏高。
- en: |-
    One of the five costs nothing on a CPU. On a GPU, Python runs ahead, and queues kernels for the card to run. Asking
    for a tensor's *value* makes it stop and wait until that queue is empty.
  zh: |-
    五处里有一处在 CPU 上没有代价。在 GPU 上，Python 会跑在前面，把 kernel 排进队列等显卡执行。一旦读取张量的*值*，它就得停下来，等队列清空。
- en: |-
    <details><summary><b>Hint 1 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 1（共 3 条）</b></summary>
- en: |-
    Paste the slow loop in as it is, and run the check. It lists five counts. Bring them down one at a time.
  zh: |-
    先把慢循环原样贴进去，运行检查。它会列出五项计数，一项一项往下降。
- en: |-
    <details><summary><b>Hint 2 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 2（共 3 条）</b></summary>
- en: |-
    Which work is the same in every epoch? Which is done twice in every step? Which is done on padding?
  zh: |-
    哪些工作每个 epoch 都一样？哪些每步做了两遍？哪些花在了填充上？
- en: |-
    <details><summary><b>Hint 3 of 3</b></summary>
  zh: |-
    <details><summary><b>提示 3（共 3 条）</b></summary>
- en: |-
    Leaving a weight out of the optimizer does not freeze it: its gradient is still computed unless `requires_grad` is
    false. And log `loss.detach()`, which you can turn into numbers when training is over.
  zh: |-
    不把权重交给优化器，并不等于冻结了它：只要 `requires_grad` 不为假，它的梯度照样会算。另外，日志里记 `loss.detach()`，等训练结束再转成数字。
- en: |-
    ## 3 · Stretch: prefetch the batches
  zh: |-
    ## 3 · 进阶：预取 batch
- en: |-
    A loop that asks for a batch only when it needs one leaves the GPU idle while the batch is made. The lesson's worker
    fixed that, but `worker.map` requests every batch at once, and on a real data set they would fill your RAM. A
    `DataLoader` **prefetches** instead: it requests only a few batches in advance. Write that.
  zh: |-
    等到要用时才去要 batch 的循环，会让 GPU 在准备 batch 期间闲着。课上的 worker 解决了这个问题，但 `worker.map` 会一次请求所有 batch，换成真实的数据集就会把内存占满。`DataLoader` 的做法是**预取**（prefetch）：只提前请求少数几个。请把它写出来。
- en: |-
    `order(i)` asks a worker for batch `i`, and returns at once with a **future**, an object that stands for a result
    that may not be ready yet. `future.result()` waits until that batch is ready, and returns it. Write a **generator**,
    a function that uses `yield`, of the batches 0 to `count - 1` in order.
  zh: |-
    `order(i)` 向 worker 请求第 `i` 个 batch，并立即返回一个 **future**，这个对象代表一个可能还没准备好的结果。`future.result()` 会等到那个 batch 准备好再返回它。请写一个**生成器**（generator），也就是使用 `yield` 的函数，按顺序给出从 0 到 `count - 1` 的各个 batch。
- en: |-
    Whenever you yield a batch, the next `ahead` batches must already be requested, or all that are left. Request no
    more than that, since ready batches take memory, and do not wait for a batch before you need it. `ahead` may be 0.
    Let go of each future once you have used it.
  zh: |-
    每次 yield 一个 batch 时，接下来的 `ahead` 个必须都已请求，不够的话就是剩下的全部。不要请求更多，因为准备好的 batch 要占内存；也不要在用到之前就去等某个 batch。`ahead` 可以是 0。每个 future 用完之后就不要再留着。
- en: |-
    Keep the futures in a list, oldest first. Before the loop, request the first `ahead` batches, if there are that many.
  zh: |-
    把 future 放在列表里，最早的在前。进入循环之前，先请求前 `ahead` 个 batch，如果有这么多的话。
- en: |-
    In each iteration, request one more if any is left, and *then* yield the result of the oldest future. A generator
    pauses at its `yield` while the step runs, so a request made after it comes a whole step late.
  zh: |-
    每轮迭代里，如果还有剩余就再请求一个，*然后*才 yield 最早那个 future 的结果。训练步运行期间，生成器停在 `yield` 处，所以写在它后面的请求会晚整整一步。
- en: |-
    ## What you have done
  zh: |-
    ## 你的成果
- en: |-
    Put your name between the quotes and run the cell. You can copy the result to a teacher or mentor.
  zh: |-
    在引号里填上你的名字，再运行单元格。结果可以复制给老师或导师。
- en: |-
    **Next:** [10 · Why did it die halfway?](../notebooks/10_data_lengths.ipynb)
  zh: |-
    **下一课**：[10 · 为什么跑到一半挂了？](../notebooks/10_data_lengths.ipynb)
- en: |-
    This is the "GPU-Util" of `nvidia-smi`. A tiny kernel counts as much as a huge one, so a low figure proves that
    the GPU waits, and a high one does not prove that it computes efficiently. Model FLOPs utilisation (MFU) measures
    that.
  zh: |-
    这就是 `nvidia-smi` 里的“GPU-Util”。很小的 kernel 和很大的 kernel 算得一样多，所以数值低能证明 GPU 在等待，数值高却不能证明它算得高效。衡量后者的是模型算力利用率（MFU）。
- en: |-
    The five do not cost the same. The padding, the second forward pass and the unused gradients add FLOPs, so they
    raise the lower bound on the step's time. The other two only make the card wait, and compared with a 7B model's step
    those waits are short.
  zh: |-
    这五处的代价并不相同。填充、第二次前向传播（forward pass）和用不到的梯度会增加 FLOPs，因此抬高了一步耗时的下限。另外两处只是让显卡等待，而与 7B 模型的一步相比，这些等待很短。
- en: |-
    Python's `concurrent.futures` returns such futures, so this works as it is with `order=lambda i:
    pool.submit(load, i)`. PyTorch's `DataLoader` prefetches two batches per worker (`prefetch_factor=2`).
  zh: |-
    Python 的 `concurrent.futures` 返回的就是这种 future，所以配上 `order=lambda i: pool.submit(load, i)`，这段代码可以直接用。PyTorch 的 `DataLoader` 为每个 worker 预取两个 batch（`prefetch_factor=2`）。
