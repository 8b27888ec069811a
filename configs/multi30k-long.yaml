# The Multi30k model, trained for longer and with a consistency loss between two passes with different dropout.
include: [multi30k.yaml]

vars: {drop: 0.2}
losses:
  ce: {consistency: 2}
torch_amp: bfloat16  # saves time only on a processor with bfloat16 instructions
num_epochs: 64
model: ../runs/multi30k-long/epoch
