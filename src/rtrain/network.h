#pragma once

// For classes that work on tensors.
//
//   NodeClass        Node, FrameNode, NodeBuilder, Spec, Sequences, Layout, Context, Module, Parameter
//   LossClass        Loss, LossValue
//   ScorerClass      Scorer, Scoring, Alphabet, LabelScores, Extensions
//   OptimizerClass   UpdateRule, Update
//   to_tensor, to_array
#include "graph/node.h"
#include "ops/transfer.h"
#include "optim/update_rules.h"
#include "rtrain/plugin.h"
#include "search/scorer.h"
