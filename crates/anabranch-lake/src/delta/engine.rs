//! The kernel's default engine, but with Parquet opened as `parquet_footer` does it. The default
//! reader takes no options.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::engine::arrow_utils::{
    RowIndexBuilder, fixup_parquet_read, ordering_needs_row_indexes, parquet_read_plan,
};
use delta_kernel::engine::parquet_row_group_skipping::ParquetRowGroupSkipping;
use delta_kernel::engine::reader_options;
use delta_kernel::object_store::path::Path;
use delta_kernel::object_store::{DynObjectStore, ObjectStoreExt};
use delta_kernel::parquet::DecodeResult;
use delta_kernel::parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use delta_kernel::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder,
};
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSize,
    JsonHandler, KernelError, KernelResult, ParquetFooter, ParquetHandler, PredicateRef,
    StorageHandler,
};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::TaskExecutor;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use url::Url;

use crate::parquet_footer::mended;

const FILES_READ_AHEAD: NonZero<usize> = NonZero::new(4).unwrap();
const ROWS_PER_BATCH: NonZero<usize> = NonZero::new(8192).unwrap();

#[derive(Clone)]
pub(super) struct MendedEngine {
    default: Arc<dyn Engine>,
    store: Arc<DynObjectStore>,
    executor: Arc<TokioMultiThreadExecutor>,
}

impl MendedEngine {
    pub fn new(store: Arc<DynObjectStore>, executor: Arc<TokioMultiThreadExecutor>) -> Self {
        let default = DefaultEngineBuilder::new(store.clone()).with_task_executor(executor.clone());
        let default = default.with_buffer_size(FILES_READ_AHEAD).with_batch_size(ROWS_PER_BATCH);
        Self { default: Arc::new(default.build()), store, executor }
    }

    fn fetch(&self, path: &Path, ranges: &[Range<u64>]) -> KernelResult<Vec<Bytes>> {
        let (store, path, ranges) = (self.store.clone(), path.clone(), ranges.to_vec());
        Ok(self.executor.block_on(async move { store.get_ranges(&path, &ranges).await })?)
    }

    /// A `size` of 0 is unknown.
    fn footer(&self, path: &Path, mut size: u64) -> KernelResult<ParquetMetaData> {
        if size == 0 {
            let (store, path) = (self.store.clone(), path.clone());
            size = self.executor.block_on(async move { store.head(&path).await })?.size;
        }
        let mut decoder = ParquetMetaDataPushDecoder::try_new(size)?
            .with_page_index_policy(PageIndexPolicy::Skip);
        loop {
            match decoder.try_decode()? {
                DecodeResult::NeedsData(ranges) => {
                    let pieces = self.fetch(path, &ranges)?;
                    decoder.push_ranges(ranges, pieces)?
                }
                DecodeResult::Data(footer) => return Ok(footer),
                DecodeResult::Finished => {
                    return Err(KernelError::generic("a Parquet file has no footer"));
                }
            }
        }
    }

    fn read(
        self,
        file: FileMeta,
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let path = Path::from_url_path(file.location.path())?;
        let footer = mended(self.footer(&path, file.size)?, reader_options(), &[])?;
        let (order, mask) = parquet_read_plan(&schema, &footer)?;
        let mut row_numbers = ordering_needs_row_indexes(&order)
            .then(|| RowIndexBuilder::new(footer.metadata().row_groups()));
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(footer)
            .with_batch_size(ROWS_PER_BATCH.get());
        if let Some(mask) = mask {
            builder = builder.with_projection(mask);
        }
        if let Some(predicate) = predicate {
            builder = builder.with_row_group_filter(&predicate, row_numbers.as_mut());
        }
        let (mut decoder, mut row_numbers) =
            (builder.build()?, row_numbers.map(RowIndexBuilder::build).transpose()?);
        let mut next = move || -> KernelResult<Option<Box<dyn EngineData>>> {
            loop {
                match decoder.try_decode()? {
                    DecodeResult::NeedsData(ranges) => {
                        let pieces = self.fetch(&path, &ranges)?;
                        decoder.push_ranges(ranges, pieces)?
                    }
                    DecodeResult::Data(batch) => {
                        let (numbers, name) = (row_numbers.as_mut(), Some(file.location.as_str()));
                        return Ok(Some(Box::new(fixup_parquet_read(
                            batch,
                            &order,
                            numbers,
                            name,
                            Some(&schema),
                        )?)));
                    }
                    DecodeResult::Finished => return Ok(None),
                }
            }
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

impl ParquetHandler for MendedEngine {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        let (engine, files) = (self.clone(), files.to_vec());
        Ok(Box::new(files.into_iter().flat_map(move |file| {
            let batches = engine.clone().read(file, schema.clone(), predicate.clone());
            batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        })))
    }

    fn write_parquet_file(
        &self,
        location: Url,
        data: FileDataReadResultIterator,
    ) -> KernelResult<FileSize> {
        self.default.parquet_handler().write_parquet_file(location, data)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        self.default.parquet_handler().read_parquet_footer(file)
    }
}

impl Engine for MendedEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.default.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.default.storage_handler()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.default.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}
