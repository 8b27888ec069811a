#pragma once

// For classes that need no LibTorch.
//
//   DatasetClass      Corpus, Source, Example, Schema, Field, make_ordered, make_source
//   VocabularyClass   Vocabulary, make_vocabulary
//   MetricClass       TextMetric
#include "data/provenance.h"
#include "data/source.h"
#include "data/vocabulary.h"
#include "metrics/text_metrics.h"
#include "rtrain/plugin.h"
