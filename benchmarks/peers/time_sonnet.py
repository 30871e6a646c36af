"""Times the original, snt.RelationalMemory (dm-sonnet 1.36, TensorFlow 1.15)."""

import numpy as np
import sonnet as snt
import tensorflow.compat.v1 as tf

from benchmarks.worker import make_worker_parser, serve_cases


def main() -> None:
  args = make_worker_parser(__doc__).parse_args()
  tf.logging.set_verbosity(tf.logging.ERROR)
  core = snt.RelationalMemory(
    args.slots,
    args.head_size,
    args.heads,
    gate_style=args.gate_style,
    attention_mlp_layers=args.mlp_layers,
    key_size=args.key_size,
  )

  def constant(*shape: int) -> tf.Variable:
    return tf.Variable(np.random.randn(*shape).astype(np.float32), trainable=False)

  outputs, _ = tf.nn.dynamic_rnn(
    core,
    constant(args.steps, args.batch, args.input_size),
    initial_state=core.initial_state(args.batch),
    time_major=True,
  )
  grads = tf.gradients(tf.reduce_mean(outputs**2), tf.trainable_variables())
  one = core(
    constant(1, args.input_size), constant(1, args.slots, args.heads * args.head_size)
  )
  with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    serve_cases(
      {
        "backward": lambda: session.run(grads),
        "forward": lambda: session.run(outputs),
        "step": lambda: session.run(one),
      }
    )


if __name__ == "__main__":
  main()
